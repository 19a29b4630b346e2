# @package _global_
# Table 1 of the gradient-scaling paper. docs/papers.md says which settings the paper leaves open.
defaults:
  - override /method: gradscale
  - override /scenario: permuted

experiment: table1
epochs: 100
batch_size: 200
shuffle: false
anneal: 0
init_sd: 0.02
data:
  first: 50000

# For the variational methods
sigma0: 0.006715  # ρ = −5
prior: mixture
prior_sigma: 1.31
kl_weight: 25
rho_lr: 2
