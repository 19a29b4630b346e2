# @package _global_
# Three 3 × 3 convolutions of stride 2, and 256 dense units.
model:
  name: cnn
  dropout: 0.1

recipe:
  model:
    name: cnn
    arguments:
      dropout: ${model.dropout}
