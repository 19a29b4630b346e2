# @package _global_
scenario: split_class
tasks: 5
class_order: natural

recipe:
  scenario:
    _target_: priorloop.data.scenarios.split_class
    tasks: ${tasks}
    order: ${class_order}
