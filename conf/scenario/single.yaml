# @package _global_
scenario: single

recipe:
  scenario:
    _target_: priorloop.data.scenarios.single
