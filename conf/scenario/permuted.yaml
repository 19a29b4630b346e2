# @package _global_
scenario: permuted
tasks: 3

recipe:
  scenario:
    _target_: priorloop.data.scenarios.permuted
    tasks: ${tasks}
