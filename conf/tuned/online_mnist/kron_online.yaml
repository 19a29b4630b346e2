# @package _global_
lr: 6
rehearsal: false  # every task has every class
