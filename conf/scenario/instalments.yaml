# @package _global_
scenario: instalments

recipe:
  task_per_file: true
  scenario:
    _target_: priorloop.data.scenarios.instalments
