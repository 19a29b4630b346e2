# @package _global_
encoder: auto

data:
  name: cifar10
  root: null
  validation: 0

recipe:
  source:
    _target_: priorloop.data.cifar.cifar
    classes: 10
    root: ${data.root}
    encoder: ${encoder}
    validation: ${data.validation}
