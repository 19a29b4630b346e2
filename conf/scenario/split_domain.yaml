# @package _global_
scenario: split_domain
tasks: 5
class_order: natural

recipe:
  scenario:
    _target_: priorloop.data.scenarios.split_domain
    tasks: ${tasks}
    order: ${class_order}
