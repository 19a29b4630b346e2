# @package _global_
scenario: instalments

recipe:
  scenario:
    _target_: priorloop.data.scenarios.instalments
