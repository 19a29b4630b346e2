# @package _global_
# Fixed random features under an exact Gaussian output layer.
method: conjugate
hidden: 2000
features: fourier
bandwidth: 1
prior_precision: 1
quadratic: 0

recipe:
  network:
    kind: conjugate
    hidden: ${hidden}
    features: ${features}
    bandwidth: ${bandwidth}
    prior_precision: ${prior_precision}
    quadratic: ${quadratic}
    drift: ${drift}
    # The variance that a weight gains with each example.
    memories: [0, 0.000001, 0.0003, 0.1]
  prior:
    _target_: priorloop.methods.ConjugatePrior
  update:
    _target_: priorloop.methods.ClosedForm
  rehearsal:
    wanted: false
    components: 0
    rank: 0
  schedule:
    epochs: 1
    shuffle: false
    min_steps: 0
  recursion: minibatch
  closed_form: true
  # Its weights change only when a task ends.
  evaluations: 1
  # It never descends on the loss, so a large one only means that new data is surprising.
  hopeless_loss: .inf
  refuses:
    replay: its posterior is exact, so replay would count examples twice
    model: it brings its own fixed features, under an exact linear layer
    cuda_graph: it takes no gradient steps
