# @package _global_
# Metaplasticity from synaptic uncertainty.
method: mesu
epochs: 5
samples: 10
lr: 1
sigma_lr: 1
prior_sigma: 1
memory: 300000
sigma0: ${recipe.default_sigma0.${recipe.family}}
init_scale: 4

recipe:
  default_sigma0: {mlp: 2, module: 0.5}
  network:
    kind: gaussian
    hidden: ${hidden}
    activation: ${activation}
    samples: ${samples}
    sigma0: ${sigma0}
    sigma_per_fan_in: true
    init_scale: ${init_scale}
  update:
    _target_: priorloop.methods.Metaplasticity
    lr: ${lr}
    sigma_lr: ${sigma_lr}
    prior_sigma: ${prior_sigma}
    memory: ${memory}
