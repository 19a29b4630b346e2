# @package _global_
hidden: 4000
