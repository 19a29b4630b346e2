"""Running jobs in their folders: starting, resuming or finishing whatever is missing."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

from priorloop.data.dataset import Dataset
from priorloop.errors import DivergenceError
from priorloop.experiment.build import load_dataset
from priorloop.experiment.fit import Fit
from priorloop.experiment.folder import Job, locked
from priorloop.experiment.publish import open_tracker, publish
from priorloop.storage import checkpoint as checkpoints
from priorloop.storage.checkpoint import Checkpoint
from priorloop.storage.results import Results

log = logging.getLogger(__name__)


def load_inputs(job: Job) -> tuple[Dataset, Checkpoint | None]:
    """A job's data, and the model that it goes on from."""
    init = job.settings.config["init"]
    origin = checkpoints.load_finished(Path(init)) if init else None
    return load_dataset(job.settings, origin), origin


def run_job(job: Job) -> Results:
    """Run one job alone, with a progress bar and live curves. The caller holds the folder's lock."""
    resumed = _stored([job])
    if resumed and resumed[0].finished:
        with open_tracker(job) as tracker:
            return publish(job, resumed[0], tracker)
    fit = Fit([job.settings], *load_inputs(job), resumed)
    if resumed:
        log.info(f"Resuming after minibatch {fit.start:,} of {fit.stream.length:,}.")
    job.claim_folder()
    with open_tracker(job) as tracker:
        (outcome,) = fit.run(
            save=lambda _, checkpoint: checkpoint.save(job.checkpoint),
            on_evaluation=(lambda record: tracker.log_history(record.history)) if tracker else None,
            progress=job.settings.config["trainer"]["enable_progress_bar"],
        )
        _keep(job, outcome)
        if isinstance(outcome, DivergenceError):
            raise outcome
        return publish(job, outcome, tracker)


def train_stack(jobs: Sequence[Job], dataset: Dataset, origin: Checkpoint | None) -> list[DivergenceError | None]:
    """Train jobs as one model, up to their finished checkpoints. All must start from the same minibatch."""
    with contextlib.ExitStack() as locks:
        for job in jobs:
            locks.enter_context(locked(job.folder))
            job.claim_folder()
        resumed = _stored(jobs)
        fit = Fit([job.settings for job in jobs], dataset, origin, resumed)
        outcomes = fit.run(save=lambda member, checkpoint: checkpoint.save(jobs[member].checkpoint))
        for job, outcome in zip(jobs, outcomes, strict=True):
            _keep(job, outcome)
    return [outcome if isinstance(outcome, DivergenceError) else None for outcome in outcomes]


def _stored(jobs: Sequence[Job]) -> list[Checkpoint]:
    return [checkpoint for job in jobs if (checkpoint := checkpoints.load_if_there(job.checkpoint))]


def _keep(job: Job, outcome: Checkpoint | DivergenceError) -> None:
    """A diverged job's checkpoint could only diverge again, so its folder is freed for other settings."""
    if isinstance(outcome, Checkpoint):
        outcome.save(job.checkpoint)
    else:
        job.checkpoint.unlink(missing_ok=True)
