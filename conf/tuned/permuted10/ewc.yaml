# @package _global_
lr: 0.1
init_sd: 0.04
lambda: 7
retention: 1
data:
  standardize: true
