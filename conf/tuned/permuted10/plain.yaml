# @package _global_
lr: 0.003
