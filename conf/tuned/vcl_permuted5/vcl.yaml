# @package _global_
samples: 1
lr: 0.001
