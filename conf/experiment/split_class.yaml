# @package _global_
# Class-incremental Split MNIST.
defaults:
  - override /method: conjugate
  - override /scenario: split_class

experiment: split_class
