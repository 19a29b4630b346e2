# @package _global_
scenario: split_task
tasks: 5
at_once: false

recipe:
  scenario:
    _target_: priorloop.data.scenarios.split_task
    tasks: ${tasks}
    at_once: ${at_once}
