# @package _global_
# Each stage trains on all tasks so far. It is the ceiling, and keeps all the data.
defaults:
  - /parts/ordinary
  - _self_

method: joint
optimizer: momentum
decay: 0.00003

recipe:
  default_lr:
    momentum: {sigmoid: 0.5, relu: 0.05, tanh: 0.05, relu_tanh: 0.05}
  prior:
    _target_: priorloop.methods.WeightDecay
    decay: ${decay}
  rehearsal:
    wanted: false
    components: 0
    rank: 0
  schedule:
    cumulative: true
  refuses:
    replay: it already trains on every old example
    init: it needs the old data, so list every file in data.train instead
