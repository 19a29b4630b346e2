# @package _global_
hidden: 100
activation: relu
