# @package _global_
hidden: 100
activation: relu_tanh

recipe:
  default_lambda: {mlp: 2}
  default_decay: {mlp: auto}
  style:
    height: 6
  schedule:
    tapers: true
