# @package _global_
# An ordinary network, which forgets.
defaults:
  - /parts/ordinary
  - _self_

method: plain
