# @package _global_
epochs: 4
dropout: 0.0625
