# @package _global_
# Variational continual learning: θ* ← θ after each task, with Adam.
defaults:
  - /parts/variational
  - _self_

method: vcl
epochs: 15
lr: 0.005
recursion: task

recipe:
  update:
    _target_: priorloop.methods.optimizer
    kind: adam
