# @package _global_
epochs: 2
decay: 0.001
lambda: 2.6
