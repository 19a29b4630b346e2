# @package _global_
hidden: 4000
quadratic: 0.02
