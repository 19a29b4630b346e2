defaults:
  - default

app_name: priorloop
template: |
  Train a network that keeps learning without its old data.

    priorloop train KEY=VALUE...        one run, in outputs/ or hydra.run.dir=
    priorloop train -m KEY=A,B...       a sweep, in multirun/ or hydra.sweep.dir=

  Common keys: lambda, samples, hidden, activation, tasks, epochs, lr, batch_size, replay, seed,
  init, data.train, data.test, data.label, data.validation, trainer.accelerator.

  Choices:
  $APP_CONFIG_GROUPS
  Add `--cfg job` to a command to see every key and its value, or --hydra-help for Hydra's flags.
