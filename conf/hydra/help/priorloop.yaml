defaults:
  - default

app_name: priorloop
template: |
  Train a network that keeps learning without its old data.

    priorloop train KEY=VALUE...        one run, in outputs/ or hydra.run.dir=
    priorloop train -m KEY=A,B...       a sweep, in multirun/ or hydra.sweep.dir=

  Common keys: lambda, samples, hidden, activation, tasks, epochs, lr, batch_size, replay, seed,
  drift, init, encoder, data.train, data.test, data.label, data.validation, trainer.accelerator.

  method      kron, kron_online, conjugate, gradscale, recursion, bbb, vcl, mesu, ewc, si, lwf, gpm, plain, joint
  model       mlp, cnn, alexnet, or your own with model._target_=
  scenario    permuted, rotated, split_task, split_domain, split_class, single, instalments, prequential
  data        mnist, fashion_mnist, cifar10, cifar100, banking77, clinc150, files
  logger      wandb, none
  experiment  table1, online_mnist, permuted3, permuted10, permuted10_wide, permuted10_online, permuted50,
              split_class, split_cifar100, split_baselines, vcl_permuted5, mesu_permuted10,
              banking77, clinc150, cifar100_pretrained

  Add `--cfg job` to a command to see every key and its value, or --hydra-help for Hydra's flags.
