"""priorloop's sweeper and launcher. Every Hydra program imports this, so the real work is imported on use."""

import contextlib
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from priorloop.experiment.folder import Job


class StackedLauncher(Launcher):
    """Trains jobs that differ only in numbers as one model, with a process for each core."""

    def __init__(self, workers: int | None, stack_size: int | None) -> None:
        from priorloop.sweep.scheduler import Scheduler

        self.scheduler = Scheduler(workers, stack_size)

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.context, self.config = hydra_context, config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        """Serve another sweeper, such as Optuna's. A job's value is its validation accuracy."""
        from priorloop.errors import resumable
        from priorloop.settings import resolve
        from priorloop.storage.results import load_results
        from priorloop.sweep.grid import make_jobs

        resolved = [(overrides, resolve(overrides)) for overrides in job_overrides]
        jobs = make_jobs(resolved, initial_job_idx, self.config, self.context)
        with resumable(Path(self.config.hydra.sweep.dir).absolute()):
            errors = self.scheduler.run(jobs)
        returns = []
        for overrides, job, error in zip(job_overrides, jobs, errors, strict=True):
            status = JobStatus.FAILED if error else JobStatus.COMPLETED
            returns.append(JobReturn(overrides, working_dir=str(job.folder), status=status))
            returns[-1].return_value = error or load_results(job.folder).get("validation_accuracy")
        return returns


class CheckedSweeper(Sweeper):
    """A grid that is checked whole before any job starts, and summarised at the end, under any launcher."""

    launcher: Launcher
    config: DictConfig
    hydra_context: HydraContext

    def __init__(self, params: dict[str, str] | None) -> None:
        self.params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> Any:
        from priorloop.settings.arguments import prepare
        from priorloop.sweep.grid import expand, run_grid

        configured = [prepare(f"{key}={values}", sweeping=True) for key, values in self.params.items()]
        run_grid(expand(configured + arguments, self.hydra_context), self.config, self.hydra_context, self._launch)

    def _launch(self, jobs: dict[tuple[str, ...], "Job"]) -> Sequence[BaseException | None]:
        from priorloop.settings.arguments import quote

        if isinstance(self.launcher, StackedLauncher):
            errors = self.launcher.scheduler.run(list(jobs.values()))
            self.launcher.scheduler.stop(gently=True)
            return errors
        self._wait_for_slurm()  # an earlier command's jobs may still be at work
        missing = {overrides: job for overrides, job in jobs.items() if not job.finished}
        try:
            # Only some jobs may be launched, so each is told its folder, which its number would not give.
            placed = [
                (*overrides, f"hydra.sweep.subdir={quote(os.path.relpath(job.folder, job.sweep))}")
                for overrides, job in missing.items()
            ]
            outcomes = self.launcher.launch(placed, initial_job_idx=0) if placed else []
            by_job = dict(zip(missing, map(_error, outcomes), strict=True))
            return [by_job.get(overrides) for overrides in jobs]
        except Exception as error:  # other launchers raise when a job is killed. The folders show which finished.
            self._wait_for_slurm()
            return [error] * len(jobs)

    def _wait_for_slurm(self) -> None:
        from priorloop.sweep.slurm import wait_for_submitted

        if self.config.hydra.launcher._target_.endswith("SlurmLauncher"):
            wait_for_submitted(self.config.hydra.launcher.submitit_folder)


def _error(outcome: JobReturn) -> Exception | None:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # Hydra would announce what the sweep is about to list
            _ = outcome.return_value
    except Exception as error:
        return error
    return None
