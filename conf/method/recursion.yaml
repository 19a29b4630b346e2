# @package _global_
# The first paper: several steps on each minibatch, and then θ* ← θ.
defaults:
  - /parts/variational
  - /parts/one_pass
  - _self_

method: recursion
steps: 20
warm_start: 2
lr: ${recipe.default_lr.${activation}}
rho_lr: 1
recursion: minibatch

recipe:
  default_sigma0: {mlp: 0.3, module: 0.02}
  default_lr: {sigmoid: 2, relu: 0.2, tanh: 0.2, relu_tanh: 0.2}
  update:
    _target_: priorloop.methods.VariationalDescent
    rho_lr: ${rho_lr}
