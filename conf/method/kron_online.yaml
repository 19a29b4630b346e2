# @package _global_
# A Kronecker-factored posterior that absorbs every minibatch: one pass, and no task boundaries.
defaults:
  - /parts/one_pass
  - _self_

method: kron_online
lr: ${recipe.default_lr.${activation}}
damping: 100
output_damping: 0.2
cap: 2
momentum: 0.5
rehearsal: ${recipe.default_rehearsal.${recipe.family}}
prior_precision: 1000

recipe:
  default_rehearsal: {mlp: true, module: false}
  default_lr: {sigmoid: 3, relu: 1, tanh: 1, relu_tanh: 1}
  network:
    kind: kronecker
    hidden: ${hidden}
    activation: ${activation}
    prior_precision: ${prior_precision}
    drift: ${drift}
    # The share of the precision that goes with each example.
    memories: [0, 0.0001, 0.001, 0.01]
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
  stream:
    blind_to_tasks: true
  refuses:
    cuda_graph: its step reads from the device when to refresh its inverses
