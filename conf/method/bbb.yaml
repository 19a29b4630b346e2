# @package _global_
# Bayes by Backprop, with a fixed prior.
defaults:
  - /parts/variational
  - _self_

method: bbb
epochs: 10
lr: ${recipe.default_lr.${activation}}
rho_lr: 100
recursion: none

recipe:
  default_lr: {sigmoid: 1, relu: 0.2, tanh: 0.2, relu_tanh: 0.2}
  update:
    _target_: priorloop.methods.VariationalDescent
    rho_lr: ${rho_lr}
