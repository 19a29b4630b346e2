# @package _global_
scenario: split_class
tasks: 5

recipe:
  scenario:
    _target_: priorloop.data.scenarios.split_class
    tasks: ${tasks}
