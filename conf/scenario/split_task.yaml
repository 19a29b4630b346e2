# @package _global_
scenario: split_task
tasks: 5

recipe:
  scenario:
    _target_: priorloop.data.scenarios.split_task
    tasks: ${tasks}
  refuses:
    init: its outputs are tied to one fixed series of tasks
