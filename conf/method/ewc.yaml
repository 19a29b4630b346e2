# @package _global_
# Elastic weight consolidation.
defaults:
  - /parts/ordinary
  - _self_

method: ewc
lambda: 10
retention: null  # a penalty for each task; or, from 0 to 1, online EWC with one decayed penalty

recipe:
  prior:
    _target_: priorloop.methods.elastic_prior
    strength: ${lambda}
    retention: ${retention}
  recursion: task
