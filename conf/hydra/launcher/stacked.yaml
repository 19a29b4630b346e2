_target_: hydra_plugins.priorloop_sweeps.StackedLauncher
workers: null  # processes; by default, one for each core
stack_size: null  # the most jobs in one model; by default, chosen for the device
