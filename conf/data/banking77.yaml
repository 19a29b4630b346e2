# @package _global_
defaults:
  - override /method: conjugate
  - override /scenario: split_class

encoder: auto

data:
  name: banking77
  root: null
  validation: 0

recipe:
  source:
    _target_: priorloop.data.intents.banking77
    root: ${data.root}
    encoder: ${encoder}
    validation: ${data.validation}
