# @package _global_
data:
  name: fashion_mnist
  root: null
  validation: 0
  first: null
  standardize: false

recipe:
  source:
    _target_: priorloop.data.sources.fashion_mnist
    root: ${data.root}
    validation: ${data.validation}
    first: ${data.first}
    standardize: ${data.standardize}
