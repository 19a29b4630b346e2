# @package _global_
lr: 6
