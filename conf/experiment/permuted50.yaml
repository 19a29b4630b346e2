# @package _global_
# Fifty permuted tasks.
defaults:
  - override /method: kron
  - override /scenario: permuted

experiment: permuted50
tasks: 50
hidden: [100, 100]
activation: relu
epochs: 5
