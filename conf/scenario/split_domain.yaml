# @package _global_
scenario: split_domain
tasks: 5

recipe:
  scenario:
    _target_: priorloop.data.scenarios.split_domain
    tasks: ${tasks}
  refuses:
    init: its outputs are tied to one fixed series of tasks
