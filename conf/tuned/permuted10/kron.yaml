# @package _global_
decay: 0.0013
dropout: 0.0625
