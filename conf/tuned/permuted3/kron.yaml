# @package _global_
decay: 0.00003
dropout: 0.0625
