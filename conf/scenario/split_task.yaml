# @package _global_
scenario: split_task
tasks: 5

recipe:
  scenario:
    _target_: priorloop.data.scenarios.split_task
    tasks: ${tasks}
