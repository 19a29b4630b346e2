# @package _global_
data:
  name: cifar10
  root: null
  validation: 0

recipe:
  source:
    _target_: priorloop.data.cifar.cifar
    classes: 10
    root: ${data.root}
    validation: ${data.validation}
