# @package _global_
scenario: rotated
tasks: 5
angle: 20

recipe:
  scenario:
    _target_: priorloop.data.scenarios.rotated
    tasks: ${tasks}
    angle: ${angle}
