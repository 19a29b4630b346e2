# @package _global_
# The protocol of VCL's published figure.
defaults:
  - override /method: vcl
  - override /scenario: permuted

experiment: vcl_permuted5
tasks: 5
hidden: [100, 100]
activation: relu
epochs: 100
