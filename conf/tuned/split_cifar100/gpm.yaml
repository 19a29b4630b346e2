# @package _global_
optimizer: momentum
lr: 0.015
threshold: 0.84
