# @package _global_
optimizer: momentum
lr: 0.03
lambda: 20
retention: 1
