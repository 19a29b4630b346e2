# @package _global_
# Learning without forgetting: the old heads are held to what they said of today's examples.
defaults:
  - /parts/ordinary
  - _self_

method: lwf
lambda: 1
temperature: 2

recipe:
  loss:
    _target_: priorloop.methods.Distillation
    strength: ${lambda}
    temperature: ${temperature}
  recursion: task
