# @package _global_
lr: 0.46
sigma_lr: 1.58
prior_sigma: 0.02
memory: 5800000
samples: 2
