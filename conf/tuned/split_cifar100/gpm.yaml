# @package _global_
optimizer: momentum
lr: 0.03
threshold: 0.84
