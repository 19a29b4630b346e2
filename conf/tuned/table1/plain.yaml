# @package _global_
lr: 0.2
