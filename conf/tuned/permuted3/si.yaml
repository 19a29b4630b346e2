# @package _global_
lambda: 0.033
lr: 1
