# @package _global_
optimizer: momentum
lr: 0.03
lambda: 50
retention: 1
