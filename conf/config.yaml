defaults:
  - _self_
  - method: gradscale
  - model: mlp
  - scenario: permuted
  - data: mnist
  - logger: wandb
  # A method's defaults for this kind of data.
  - optional suited: ${data}/${method}
  - experiment: null
  # A preset's settings for the chosen method.
  - optional tuned: ${experiment}/${method}
  - override hydra/sweeper: checked
  - override hydra/launcher: stacked
  - override hydra/help: priorloop
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
hidden: 50
activation: sigmoid
batch_size: 250
shuffle: true
replay: 0
replay_total: 0
drift: false
rehearsal: false
components: 8
rank: 16
flip: false
crop: 0
absorbed_examples: 2000  # for modules
init: null
min_steps: 0
min_batches: 0
evaluations: auto
checkpoint_seconds: 2
cuda_graph: false

trainer:
  accelerator: auto
  devices: 1
  enable_progress_bar: true

# What a run is built from. The method, scenario and data add their parts to it, and a key is in use
# exactly when the recipe mentions it.
recipe:
  schedule:
    epochs: ${epochs}
    batch_size: ${batch_size}
    shuffle: ${shuffle}
    min_steps: ${min_steps}
  stream:
    replay: ${replay}
    replay_total: ${replay_total}
    flip: ${flip}
    crop: ${crop}
  # Some defaults differ between the "mlp" and any "module".
  family: mlp
  model:
    name: mlp
  # How a table is encoded.
  style:
    grows: true
  prior:
    _target_: priorloop.methods.Prior
  loss:
    _target_: priorloop.methods.Likelihood
  rehearsal:
    _target_: priorloop.methods.rehearsal.rehearsal
    wanted: ${rehearsal}
    replay: ['${replay}', '${replay_total}']
    recursion: ${recipe.recursion}
    components: ${components}
    rank: ${rank}
  learner: {}
  evaluations: ${evaluations}
  recursion: none
  default_min_steps: 600
  streamed_batch_size: 1
  # A run has diverged at this NLL. Guessing among 2,000 classes costs under 8.
  hopeless_loss: 1000

hydra:
  job:
    name: priorloop
  callbacks:
    sweep:
      _target_: priorloop.sweep.hooks.SweepHooks
  # priorloop writes a run's files itself, after checking that the folder is free.
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
