# @package _global_
# Point weights under SGD or Adam. Methods that share this differ only in their penalty.
epochs: 10
optimizer: sgd
lr: ${recipe.default_lr.${optimizer}.${activation}}
anneal: 0.5
dropout: 0
init_sd: null

recipe:
  default_lr:
    sgd: {sigmoid: 0.3, relu: 0.05, tanh: 0.05, relu_tanh: 0.05}
    momentum: {sigmoid: 0.03, relu: 0.005, tanh: 0.005, relu_tanh: 0.005}
    adam: {sigmoid: 0.001, relu: 0.001, tanh: 0.001, relu_tanh: 0.001}
  network:
    kind: point
    hidden: ${hidden}
    activation: ${activation}
    dropout: ${dropout}
    init_sd: ${init_sd}
  update:
    _target_: priorloop.methods.optimizer
    kind: ${optimizer}
    lr: ${lr}
    anneal: ${anneal}
