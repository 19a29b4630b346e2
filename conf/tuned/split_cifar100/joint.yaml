# @package _global_
lr: 0.03
decay: 0.0005
