# @package _global_
# The five-layer network of GPM's experiments.
model:
  name: alexnet

recipe:
  model:
    name: alexnet
