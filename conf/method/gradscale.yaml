# @package _global_
# The second paper: μ's gradient is scaled by λ + σ, and θ* ← θ after each task.
defaults:
  - /parts/variational
  - _self_

method: gradscale
lambda: 0.3
epochs: 15
lr: ${recipe.default_lr.${activation}}
rho_lr: 300
anneal: 0.5
kl_weight: 0.1
recursion: task

recipe:
  default_lr: {sigmoid: 4, relu: 0.5, tanh: 0.5, relu_tanh: 0.5}
  update:
    _target_: priorloop.methods.ScaledDescent
    rho_lr: ${rho_lr}
    floor: ${lambda}
  at_most:
    lambda: 1
