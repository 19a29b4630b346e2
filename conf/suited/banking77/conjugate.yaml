# @package _global_
defaults:
  - /parts/chosen_features
