# @package _global_
lambda: 0.5
damping: 20
lr: 0.07
decay: 0
absorbed_examples: 5000
