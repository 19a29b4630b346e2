# @package _global_
lambda: 10
lr: 3
