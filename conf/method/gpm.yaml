# @package _global_
# Gradient projection memory: no step may change what a layer does to its old inputs.
defaults:
  - /parts/ordinary
  - _self_

method: gpm
threshold: 0.95

recipe:
  prior:
    _target_: priorloop.methods.ProjectionPrior
    threshold: ${threshold}
  recursion: task
