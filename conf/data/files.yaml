# @package _global_
defaults:
  - override /scenario: instalments

# Small files still get enough steps. Typing epochs= or batch_size= turns these off.
min_steps: 600
min_batches: 100

data:
  name: files
  train: []
  test: []
  label: null
  ignore: []
  exact_labels: false
  validation: 0
  holdout: 0.2

recipe:
  source:
    _target_: priorloop.data.sources.files
    train: ${data.train}
    test: ${data.test}
    label: ${data.label}
    ignore: ${data.ignore}
    exact_labels: ${data.exact_labels}
    validation: ${data.validation}
    holdout: ${data.holdout}
