"""What a worker process does."""

import gc
import json
from collections.abc import Sequence
from dataclasses import replace

from priorloop.data.dataset import Dataset
from priorloop.errors import DivergenceError
from priorloop.experiment import build, run
from priorloop.experiment.folder import Job, locked
from priorloop.experiment.publish import open_tracker, publish
from priorloop.storage import checkpoint as checkpoints
from priorloop.storage.checkpoint import Checkpoint
from priorloop.sweep.planning import Inspection

_latest_inputs: dict[str, tuple[Dataset, Checkpoint | None]] = {}


def _inputs(job: Job) -> tuple[Dataset, Checkpoint | None]:
    """Load a job's data on its device, or reuse the last job's."""
    device = build.choose_device(job.settings)
    key = json.dumps([job.settings.recipe["source"], job.digests, str(device)])
    if key not in _latest_inputs:
        _latest_inputs.clear()
        dataset, origin = run.load_inputs(job)
        _latest_inputs[key] = dataset.to(device), origin
    return _latest_inputs[key]


def inspect(jobs: Sequence[Job]) -> list[Inspection]:
    """Load each job's data and build its parts, so that any job's mistake stops the sweep before it starts."""
    fresh: dict[str, Inspection] = {}
    inspections = []
    for job in jobs:
        if (key := build.stack_key(job.settings) or str(job.folder)) not in fresh:
            device, room = run.try_out(job, _inputs)
            fresh[key] = Inspection(key, device.type == "cuda", room or len(jobs))
        stored = checkpoints.load_if_there(job.checkpoint)
        inspections.append(
            replace(fresh[key], minibatches_done=stored.minibatches, scored=stored.scored, trained=stored.finished)
            if stored
            else fresh[key]
        )
    return inspections


def train(jobs: Sequence[Job]) -> list[DivergenceError | None]:
    try:
        return run.train_stack(jobs, _inputs)
    finally:
        gc.collect()  # Lightning's objects form cycles, which hold the stack's tensors


def finish(job: Job) -> None:
    with locked(job.folder), open_tracker(job) as tracker:
        publish(job, checkpoints.load(job.checkpoint), tracker)
    gc.collect()
