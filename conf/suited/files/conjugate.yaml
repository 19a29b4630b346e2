# @package _global_
hidden: auto
features: auto

recipe:
  style:
    bins: 0
    in_sequence: true
