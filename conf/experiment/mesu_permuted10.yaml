# @package _global_
# The protocol of MESU's published figure.
defaults:
  - override /method: mesu
  - override /scenario: permuted

experiment: mesu_permuted10
tasks: 10
hidden: [200, 200]
activation: relu
epochs: 10
batch_size: 100
data:
  standardize: true
