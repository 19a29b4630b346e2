# @package _global_
decay: 0.0008
lr: 0.15
lambda: 10
dropout: 0.0625
