# @package _global_
samples: 1
batch_size: 1024
