# One Slurm array task for each job. Set hydra.launcher.partition=, and gpus_per_node= for a GPU.
defaults:
  - submitit_slurm

timeout_min: 120
max_num_timeout: 10  # a job that runs out of time is requeued, and resumes from its checkpoint
cpus_per_task: 2
mem_gb: 4
