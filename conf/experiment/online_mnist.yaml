# @package _global_
# The online-recursion paper: MNIST in one pass.
defaults:
  - override /method: recursion
  - override /scenario: single

experiment: online_mnist
epochs: 1
