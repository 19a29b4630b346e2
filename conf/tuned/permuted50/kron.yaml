# @package _global_
damping: 10
decay: 0.002
init_sd: 0.03
rehearsal: false  # every task has every class
