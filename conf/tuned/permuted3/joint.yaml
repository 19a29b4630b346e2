# @package _global_
dropout: 0.0625
