# @package _global_
# Three permuted tasks, 784-50-10 sigmoid, at most 20 epochs each.
defaults:
  - override /method: kron
  - override /scenario: permuted

experiment: permuted3
epochs: 20
