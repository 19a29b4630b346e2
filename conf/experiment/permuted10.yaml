# @package _global_
# Ten permuted tasks, at most 10 epochs each.
defaults:
  - override /method: kron
  - override /scenario: permuted

experiment: permuted10
tasks: 10
hidden: [100, 100]
activation: relu
epochs: 10
