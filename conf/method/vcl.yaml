# @package _global_
# Variational continual learning: θ* ← θ after each task, with Adam.
defaults:
  - /parts/variational
  - _self_

method: vcl
epochs: 15
lr: 0.005
sigma0: 0.05  # Adam moves ρ too slowly for a smaller start
recursion: task

recipe:
  update:
    _target_: priorloop.methods.optimizer
    kind: adam
