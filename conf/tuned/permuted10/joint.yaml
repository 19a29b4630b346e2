# @package _global_
epochs: 4
lr: 0.1
decay: 0.00005
dropout: 0.0625
