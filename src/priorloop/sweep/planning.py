"""Which jobs train together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from priorloop import machine
from priorloop.experiment.folder import Job

CPU_STACK_SIZE = 4
"""Beyond this, a stack outgrows the processor's cache and gains nothing."""


@dataclass(frozen=True)
class Inspection:
    """What a worker found out about a job before any training."""

    stack_key: str
    on_gpu: bool
    members_that_fit: int
    minibatches_done: int | None = None
    """None for a job with no checkpoint."""
    scored: bool = False
    trained: bool = False


def plan(jobs: Sequence[tuple[Job, Inspection]], workers: int, stack_size: int | None) -> tuple[list[list[Job]], int]:
    """The stacks to train, and how many of the workers may train at once."""
    if not jobs:
        return [], 1
    # A GPU is best used by one large stack at a time. The other workers draw figures.
    on_gpu = any(inspection.on_gpu for _, inspection in jobs)
    trainers = 1 if on_gpu else min(workers, *(inspection.members_that_fit for _, inspection in jobs))
    groups: dict[object, list[tuple[Job, Inspection]]] = {}
    for job, inspection in jobs:
        groups.setdefault((inspection.stack_key, inspection.minibatches_done, inspection.scored), []).append(
            (job, inspection)
        )
    stacks = []
    for group in groups.values():
        # Members with one seed share their minibatches and noise, so they are kept together.
        members = sorted((job for job, _ in group), key=lambda job: job.settings.seed)
        size = min(group[0][1].members_that_fit // trainers, stack_size or (len(members) if on_gpu else CPU_STACK_SIZE))
        size = min(size, machine.open_files() // 2)  # each member holds its folder's lock
        count = math.ceil(len(members) / size)
        if stack_size is None:  # the same number of stacks for each worker, so that none ends up idle
            count = min(len(members), trainers * math.ceil(count / trainers))
        stacks += [members[len(members) * i // count : len(members) * (i + 1) // count] for i in range(count)]
    return stacks, trainers
