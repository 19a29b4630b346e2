# @package _global_
# Ten permuted tasks in one pass, with no boundaries given.
defaults:
  - override /method: kron_online
  - override /scenario: permuted

experiment: permuted10_online
tasks: 10
hidden: [100, 100]
activation: relu
epochs: 1
