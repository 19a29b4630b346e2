# @package _global_
rehearsal: false  # every task has every class
