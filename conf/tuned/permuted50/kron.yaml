# @package _global_
damping: 10
decay: 0.002
init_sd: 0.03
