# @package _global_
hidden: 100
activation: relu

recipe:
  default_lambda: {mlp: 2}
  default_decay: {mlp: auto}
  schedule:
    tapers: true
