# @package _global_
lr: 2
