# @package _global_
defaults:
  - /parts/ordinary
  - _self_

method: der
size: 100  # examples kept of each task
alpha: 0.2
beta: 0.5

recipe:
  loss:
    _target_: dark_replay.DarkReplay
    size: ${size}
    alpha: ${alpha}
    beta: ${beta}
  recursion: task
