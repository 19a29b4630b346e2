# @package _global_
decay: 0.0013
lr: 0.15
dropout: 0.0625
