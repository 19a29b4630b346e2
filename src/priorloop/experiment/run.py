"""Running jobs in their folders: starting, resuming or finishing whatever is missing."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from priorloop.data.dataset import Dataset
from priorloop.errors import DivergenceError
from priorloop.experiment import build
from priorloop.experiment.assembly import Assembly
from priorloop.experiment.fit import Fit
from priorloop.experiment.folder import Job, locked
from priorloop.experiment.prequential import Prequential
from priorloop.experiment.publish import open_tracker, publish
from priorloop.randomness import CPU
from priorloop.storage import checkpoint as checkpoints
from priorloop.storage.checkpoint import Checkpoint, Record
from priorloop.storage.results import Results

log = logging.getLogger(__name__)

Loader = Callable[[Job], tuple[Dataset, Checkpoint | None]]
"""Stands in for `load_inputs`."""


def load_inputs(job: Job) -> tuple[Dataset, Checkpoint | None]:
    """A job's data, and the model that it goes on from."""
    origin = load_origin(job)
    # A run of format 1 goes on under its own encoding.
    own = checkpoints.load_if_there(job.checkpoint) if job.begun_in_format_1 else None
    return build.load_dataset(job.settings, own or origin, job.features), origin


def load_origin(job: Job) -> Checkpoint | None:
    return checkpoints.load_finished(Path(init)) if (init := job.settings.config["init"]) else None


def run_job(job: Job) -> Results:
    """Run one job alone, with a progress bar and live curves. The caller holds the folder's lock."""
    resumed = _stored([job])
    if resumed and resumed[0].finished:
        with open_tracker(job) as tracker:
            return publish(job, resumed[0], tracker)
    progress = job.settings.config["trainer"]["enable_progress_bar"]
    if job.settings.prequential:
        if isinstance(outcome := _test_then_train(job, progress), DivergenceError):
            raise outcome
        with open_tracker(job) as tracker:
            return publish(job, outcome, tracker)
    dataset, origin = load_inputs(job)
    fit = _first_fit([job], dataset, origin, resumed)
    for note in [f"Resuming after minibatch {fit.start:,} of {fit.stream.length:,}."] if resumed else dataset.notes:
        log.info(note)
    job.claim_folder()
    with open_tracker(job) as tracker:

        def show(record: Record) -> None:
            if tracker:
                tracker.log_history(record.history)

        (outcome,) = _train([job], fit.announce(), dataset, origin, show, progress)
        if isinstance(outcome, DivergenceError):
            raise outcome
        return publish(job, outcome, tracker)


def try_out(job: Job, load: Loader) -> tuple[torch.device, int | None]:
    """Build a job's parts, so that its mistakes show. Returns its device, and how many such jobs fit, if known."""
    settings = job.settings
    if settings.prequential:
        Prequential(settings, load_origin(job))
        return CPU, None
    assembly = Assembly([settings], *load(job))
    return assembly.device, assembly.room


def train_stack(jobs: Sequence[Job], load: Loader) -> list[DivergenceError | None]:
    """Train jobs as one model, up to their finished checkpoints. All must start from the same minibatch."""
    with contextlib.ExitStack() as locks:
        for job in jobs:
            locks.enter_context(locked(job.folder))
            job.claim_folder()
        if jobs[0].settings.prequential:
            outcomes = list(map(_test_then_train, jobs))
        else:
            dataset, origin = load(jobs[0])
            outcomes = _train(jobs, _first_fit(jobs, dataset, origin, _stored(jobs)), dataset, origin)
    return [outcome if isinstance(outcome, DivergenceError) else None for outcome in outcomes]


def _test_then_train(job: Job, progress: bool = False) -> Checkpoint | DivergenceError:
    run = Prequential(job.settings, load_origin(job), checkpoints.load_if_there(job.checkpoint), job.features)
    job.claim_folder()
    _keep(job, outcome := run.run(lambda checkpoint: checkpoint.save(job.checkpoint), progress))
    return outcome


def _first_fit(jobs: Sequence[Job], dataset: Dataset, origin: Checkpoint | None, resumed: list[Checkpoint]) -> Fit:
    scored = bool(resumed) and resumed[0].scored
    return Fit([job.settings for job in jobs], dataset.whole() if scored else dataset, origin, resumed)


def _train(
    jobs: Sequence[Job],
    fit: Fit,
    dataset: Dataset,
    origin: Checkpoint | None,
    show: Callable[[Record], None] | None = None,
    progress: bool = False,
) -> list[Checkpoint | DivergenceError]:
    """Where test rows are held out of the training files, a trial gives the scores, and then every row is learnt."""

    def save(member: int, checkpoint: Checkpoint) -> None:
        checkpoint.save(jobs[member].checkpoint)

    trial = fit.stream.scenario.dataset.held_out
    outcomes = fit.run(save, show, evaluate=trial or not dataset.held_out, progress=progress)
    if trial and (survivors := [place for place, each in enumerate(outcomes) if isinstance(each, Checkpoint)]):
        if show:
            held = sum(len(split.test) for split in dataset.splits)
            log.info(f"The scores are from a trial that held out {held:,} rows. The model now learns every row.")
        stack, records = ([each[place] for place in survivors] for each in (fit.stack, fit.records))
        final = Fit(stack, dataset.whole(), origin, records=records)  # type: ignore[arg-type]
        finals = final.run(lambda member, state: save(survivors[member], state), evaluate=False, progress=progress)
        for place, outcome in zip(survivors, finals, strict=True):
            outcomes[place] = outcome
    for job, outcome in zip(jobs, outcomes, strict=True):
        _keep(job, outcome)
    return outcomes


def _stored(jobs: Sequence[Job]) -> list[Checkpoint]:
    return [checkpoint for job in jobs if (checkpoint := checkpoints.load_if_there(job.checkpoint))]


def _keep(job: Job, outcome: Checkpoint | DivergenceError) -> None:
    """A diverged job's checkpoint could only diverge again, so its folder is freed for other settings."""
    if isinstance(outcome, Checkpoint):
        outcome.save(job.checkpoint)
    else:
        job.checkpoint.unlink(missing_ok=True)
