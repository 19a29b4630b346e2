# @package _global_
lr: 0.1
anneal: 0
