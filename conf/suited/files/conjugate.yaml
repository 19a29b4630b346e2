# @package _global_
defaults:
  - /parts/chosen_features
  - _self_

recipe:
  style:
    bins: 0
    in_sequence: true
