# @package _global_
# Elastic weight consolidation, with a penalty for each task.
defaults:
  - /parts/ordinary
  - _self_

method: ewc
lambda: 10

recipe:
  prior:
    _target_: priorloop.methods.ElasticPrior
    strength: ${lambda}
  recursion: task
