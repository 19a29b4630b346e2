# @package _global_
decay: 0.00003
dropout: 0.0625
rehearsal: false  # every task has every class
