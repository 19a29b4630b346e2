# @package _global_
# Split MNIST as Hsu et al. (2018) ran it. Pick the scenario with scenario=.
defaults:
  - override /method: ewc
  - override /scenario: split_task

experiment: split_baselines
hidden: [400, 400]
activation: relu
epochs: 4
batch_size: 128
data:
  standardize: true
