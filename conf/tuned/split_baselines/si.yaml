# @package _global_
optimizer: adam
anneal: 0
lambda: 300
