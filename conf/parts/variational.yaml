# @package _global_
# Gaussian weights under NLL + kl_weight·KL/n.
samples: 10
sigma0: ${recipe.default_sigma0.${recipe.family}}
init_sd: null
prior: gaussian
prior_sigma: 1
kl_weight: 1
steps: 1
warm_start: 0
anneal: 0

recipe:
  # A module's weights are smaller, and may be pretrained.
  default_sigma0: {mlp: 0.05, module: 0.005}
  network:
    kind: gaussian
    hidden: ${hidden}
    activation: ${activation}
    samples: ${samples}
    sigma0: ${sigma0}
    init_sd: ${init_sd}
  prior:
    _target_: priorloop.methods.variational_prior
    kind: ${prior}
    sigma: ${prior_sigma}
    kl_weight: ${kl_weight}
    recursion: ${recursion}
  update:
    lr: ${lr}
    anneal: ${anneal}
  learner:
    steps: ${steps}
    warm_start: ${warm_start}
  recursion: ${recursion}
