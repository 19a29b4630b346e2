# @package _global_
# Both papers' ideas with a Kronecker-factored posterior, from task to task.
method: kron
epochs: 10
lambda: ${recipe.default_lambda.${recipe.family}}
lr: ${recipe.default_lr.${activation}}
anneal: 0.5
damping: 3
decay: ${recipe.default_decay.${recipe.family}}
rehearsal: ${recipe.default_rehearsal.${recipe.family}}
smoothing: ${recipe.default_smoothing.${recipe.family}}
dropout: 0
init_sd: null
prior_precision: 1000

recipe:
  default_lambda: {mlp: 3, module: 6}
  default_decay: {mlp: 0.0001, module: 0.0001}
  default_rehearsal: {mlp: true, module: false}
  chooses_decay: true
  streamed_batch_size: 250
  default_smoothing: {mlp: 0, module: 0.5}
  default_lr: {sigmoid: 1.5, relu: 0.1, tanh: 0.1, relu_tanh: 0.1}
  network:
    kind: kronecker
    hidden: ${hidden}
    activation: ${activation}
    dropout: ${dropout}
    init_sd: ${init_sd}
    prior_precision: ${prior_precision}
    drift: ${drift}
    # The share of the precision that goes with each example.
    memories: [0, 0.0001, 0.001, 0.01]
  prior:
    _target_: priorloop.methods.kronecker_prior
    strength: ${lambda}
    damping: ${damping}
    decay: ${decay}
    smoothing: ${smoothing}
    lr: ${lr}
  update:
    _target_: priorloop.methods.BatchScaledMomentum
    lr: ${lr}
    anneal: ${anneal}
  recursion: task
