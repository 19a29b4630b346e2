# @package _global_
# Ten tasks of new classes, on a frozen DINOv2-small.
defaults:
  - override /method: conjugate
  - override /scenario: split_class
  - override /data: cifar100

experiment: cifar100_pretrained
tasks: 10
encoder: facebook/dinov2-small
