# @package _global_
# Ten permuted tasks, with a wider network.
defaults:
  - override /method: kron
  - override /scenario: permuted

experiment: permuted10_wide
tasks: 10
hidden: [400, 400]
activation: relu
epochs: 10
