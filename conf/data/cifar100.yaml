# @package _global_
encoder: auto

data:
  name: cifar100
  root: null
  validation: 0

recipe:
  source:
    _target_: priorloop.data.cifar.cifar
    classes: 100
    root: ${data.root}
    encoder: ${encoder}
    validation: ${data.validation}
