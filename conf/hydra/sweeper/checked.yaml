_target_: hydra_plugins.priorloop_sweeps.CheckedSweeper
params: null  # a grid to add to the command line's, such as {seed: "0,1,2"}
