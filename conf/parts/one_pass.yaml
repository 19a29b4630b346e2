# @package _global_
# A method that absorbs every minibatch would count an example again on each pass, so small data gets
# smaller minibatches in place of more epochs.
epochs: 1

recipe:
  schedule:
    min_steps: 0
    min_batches: ${min_batches}
