# @package _global_
hidden: [100, 100]
activation: relu
lambda: 0.3
damping: 30
components: 32
rank: 32
