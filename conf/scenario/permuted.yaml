# @package _global_
scenario: permuted
tasks: 3
rehearsal: false  # every task has every class

recipe:
  scenario:
    _target_: priorloop.data.scenarios.permuted
    tasks: ${tasks}
