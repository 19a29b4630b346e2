# @package _global_
scenario: rotated
tasks: 5
angle: 20
rehearsal: false  # every task has every class

recipe:
  scenario:
    _target_: priorloop.data.scenarios.rotated
    tasks: ${tasks}
    angle: ${angle}
