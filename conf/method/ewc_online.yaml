# @package _global_
# Elastic weight consolidation, with one decayed penalty about the latest weights.
defaults:
  - /parts/ordinary
  - _self_

method: ewc_online
lambda: 10
retention: 1

recipe:
  prior:
    _target_: priorloop.methods.OnlineElasticPrior
    strength: ${lambda}
    retention: ${retention}
  recursion: task
