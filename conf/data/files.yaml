# @package _global_
defaults:
  - override /method: kron
  - override /scenario: instalments

# Small files still get enough steps. Typing epochs= or batch_size= turns these off.
min_steps: ${recipe.default_min_steps}
min_batches: 100
rehearsal: true
class_weight: null
encoder: auto

data:
  name: files
  train: []
  test: []
  label: null
  ignore: []
  kinds: null
  encoding: utf-8
  decimal: null
  day_first: null
  rename: null
  exact_labels: false
  allow: []
  validation: 0
  holdout: 0.2

recipe:
  stream:
    class_weight: ${class_weight}
  source:
    _target_: priorloop.data.sources.files
    style: ${recipe.style}
    encoder: ${encoder}
    train: ${data.train}
    test: ${data.test}
    label: ${data.label}
    ignore: ${data.ignore}
    kinds: ${data.kinds}
    encoding: ${data.encoding}
    decimal: ${data.decimal}
    day_first: ${data.day_first}
    rename: ${data.rename}
    exact_labels: ${data.exact_labels}
    allow: ${data.allow}
    validation: ${data.validation}
    holdout: ${data.holdout}
