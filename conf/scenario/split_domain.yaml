# @package _global_
scenario: split_domain
tasks: 5

recipe:
  scenario:
    _target_: priorloop.data.scenarios.split_domain
    tasks: ${tasks}
