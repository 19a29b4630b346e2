# @package _global_
# Ten tasks of ten classes, each with its own head, on a small CNN from scratch.
defaults:
  - override /method: kron
  - override /model: cnn
  - override /scenario: split_task
  - override /data: cifar100

experiment: split_cifar100
tasks: 10
epochs: 10
batch_size: 100
flip: true
crop: 2
