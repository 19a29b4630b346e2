# @package _global_
lr: 0.1
init_sd: 0.04
lambda: 1.2
data:
  standardize: true
epochs: 4
