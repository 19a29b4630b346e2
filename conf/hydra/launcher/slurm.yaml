# One Slurm array task for each job. Set hydra.launcher.partition=, and gpus_per_node= for a GPU.
defaults:
  - submitit_slurm

timeout_min: 120
cpus_per_task: 2
mem_gb: 4
