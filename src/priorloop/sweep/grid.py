"""A grid sweep from start to end, under any launcher."""

import itertools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

from priorloop.errors import PriorloopError, resumable
from priorloop.experiment.folder import Job, input_digests, locked
from priorloop.settings import Settings, resolve_sweep
from priorloop.settings.arguments import key_of
from priorloop.sweep.hooks import SweepHooks
from priorloop.sweep.objective import check_objective

log = logging.getLogger(__name__)

MAX_JOBS = 10_000
Launch = Callable[[dict[tuple[str, ...], Job]], Sequence[BaseException | None]]
"""Runs the jobs, given under their overrides, and returns each one's error."""


def expand(arguments: Sequence[str], context: HydraContext) -> list[tuple[str, ...]]:
    """Every combination of the swept values. A key's last mention wins."""
    choices = {}
    for override in OverridesParser.create(context.config_loader).parse_overrides(list(arguments)):
        key = override.get_key_element()
        if not override.is_sweep_override():
            values = [override.get_value_element_as_str()]
        elif override.is_discrete_sweep():
            values = list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))
        else:
            raise PriorloopError(
                f"{key_of(key)}: an interval needs hydra/sweeper=optuna. A grid needs a list of values."
            )
        choices[key_of(key)] = [f"{key}={value}" for value in values]
    grid = list(itertools.islice(itertools.product(*choices.values()), MAX_JOBS + 1))
    if not 0 < len(grid) <= MAX_JOBS:
        raise PriorloopError(f"a sweep needs from 1 to {MAX_JOBS:,} jobs. Change the lists of values.")
    return grid


def make_jobs(
    resolved: Sequence[tuple[Sequence[str], Settings]], first: int, config: DictConfig, context: HydraContext
) -> list[Job]:
    """Give each job its folder, and refuse them all if one folder holds other work."""
    sweep, digests, jobs = Path(config.hydra.sweep.dir).absolute(), {}, []
    for number, (overrides, settings) in enumerate(resolved, first):
        check_objective(config.hydra.sweeper, settings)
        if (inputs := str([settings.recipe["source"], settings.config["init"]])) not in digests:
            digests[inputs] = input_digests(settings)
        jobs.append(Job(settings, sweep / _subfolder(number, overrides, config, context), digests[inputs], sweep))
        jobs[-1].check_folder()
    if len({job.folder for job in jobs}) < len(jobs):
        raise PriorloopError("hydra.sweep.subdir gives several jobs one folder. Include ${hydra.job.num} in it.")
    return jobs


def _subfolder(number: int, overrides: Sequence[str], config: DictConfig, context: HydraContext) -> str:
    unresolved: Any = OmegaConf.to_container(config.hydra.sweep)
    if unresolved["subdir"] == "${hydra.job.num}":
        return str(number)  # composing each job's config again is slow
    own = context.config_loader.load_sweep_config(config, list(overrides))
    with open_dict(own):
        own.hydra.job.num = own.hydra.job.id = number
    HydraConfig.instance().set_config(own)
    return str(own.hydra.sweep.subdir)


def run_grid(grid: Sequence[tuple[str, ...]], config: DictConfig, context: HydraContext, launch: Launch) -> None:
    resolved = resolve_sweep(grid)
    if dropped := len(grid) - len(resolved):
        log.info(f"Dropped {dropped} of {len(grid)} jobs that came out identical to another.")
    folder = Path(config.hydra.sweep.dir).absolute()
    with locked(folder), resumable(folder):
        jobs = dict(zip(resolved, make_jobs(list(resolved.items()), 0, config, context), strict=True))
        earlier = {job.folder for job in jobs.values() if job.finished}
        missing = {overrides: job for overrides, job in jobs.items() if job.folder not in earlier}
        errors = dict(zip(missing, launch(missing), strict=True)) if missing else {}

        common, failures = set.intersection(*map(set, jobs)), []
        log.info("")
        for overrides, job in jobs.items():
            swept = " ".join(each.lstrip("+") for each in overrides if each not in common)
            status = "already finished" if job.folder in earlier else "finished"
            line = f"job {job.folder.name} ({swept}): {status if job.finished else f'FAILED: {errors[overrides]}'}"
            log.info(line)
            failures += [] if job.finished else [line]
        if finished := [job for job in jobs.values() if job.finished]:
            _summarise(finished, folder, failures, anything_new=len(finished) > len(earlier))
    if failures:
        SweepHooks().on_multirun_end(config)  # Hydra skips it after an error
        raise PriorloopError(
            f"{len(failures)} of {len(jobs)} jobs did not finish, the first being {failures[0].rstrip('.')}. "
            f"The same command with hydra.sweep.dir={folder} runs only what is missing."
        )


def _summarise(jobs: Sequence[Job], folder: Path, failures: Sequence[str], anything_new: bool) -> None:
    from priorloop.reporting.page import write_report

    summary = write_report([job.folder for job in jobs], folder, failures)
    if anything_new and any(job.settings.config["logger"] == "wandb" for job in jobs):
        from priorloop.reporting.tracking import Tracker

        with Tracker(folder, {}, sweep=folder, job_type="summary") as tracker:
            tracker.log_table(*summary.rows())
