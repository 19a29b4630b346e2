# @package _global_
features: patches
hidden: 5000
