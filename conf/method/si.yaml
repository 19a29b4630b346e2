# @package _global_
# Synaptic intelligence.
defaults:
  - /parts/ordinary
  - _self_

method: si
lambda: 0.3
xi: 0.1

recipe:
  prior:
    _target_: priorloop.methods.SynapticPrior
    strength: ${lambda}
    xi: ${xi}
  recursion: task
