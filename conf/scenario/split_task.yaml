# @package _global_
scenario: split_task
tasks: 5
class_order: natural
at_once: false

recipe:
  scenario:
    _target_: priorloop.data.scenarios.split_task
    tasks: ${tasks}
    order: ${class_order}
    at_once: ${at_once}
