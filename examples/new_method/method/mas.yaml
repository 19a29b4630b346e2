# @package _global_
defaults:
  - /parts/ordinary
  - _self_

method: mas
lambda: 0.01

recipe:
  prior:
    _target_: mas.MemoryAwarePrior
    strength: ${lambda}
  recursion: task
