# @package _global_
# A file's rows in order. Each minibatch is predicted, and then learnt as a task.
scenario: prequential
batch_size: ${recipe.streamed_batch_size}

recipe:
  prequential: true
  default_min_steps: 30
  scenario:
    _target_: priorloop.data.scenarios.instalments
