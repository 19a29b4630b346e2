# @package _global_
# A Kronecker-factored posterior that absorbs every minibatch: one pass, and no task boundaries.
defaults:
  - /parts/one_pass
  - _self_

method: kron_online
lr: ${recipe.default_lr.${activation}}
damping: 60
output_damping: 0.2
cap: 2
momentum: 0.5
init_scale: 1
prior_precision: 100

recipe:
  default_lr: {sigmoid: 4, relu: 1.2, tanh: 1.2}
  network:
    kind: kronecker
    hidden: ${hidden}
    activation: ${activation}
    init_scale: ${init_scale}
    prior_precision: ${prior_precision}
  prior:
    _target_: priorloop.methods.OnlineKroneckerPrior
    damping: ${damping}
    output_damping: ${output_damping}
  update:
    _target_: priorloop.methods.LimitedDescent
    lr: ${lr}
    cap: ${cap}
    momentum: ${momentum}
  recursion: minibatch
  refuses:
    cuda_graph: its step reads from the device when to refresh its inverses
