# @package _global_
defaults:
  - override /method: conjugate
  - override /scenario: split_class

encoder: auto

data:
  name: clinc150
  root: null
  validation: 0

recipe:
  source:
    _target_: priorloop.data.intents.clinc150
    root: ${data.root}
    encoder: ${encoder}
    validation: ${data.validation}
