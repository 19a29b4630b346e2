# @package _global_
optimizer: momentum
lr: 0.01
