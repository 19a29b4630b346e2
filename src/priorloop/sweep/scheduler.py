"""Handing stacks and their figures to workers, until every job has finished or failed."""

import logging
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any

from priorloop import machine
from priorloop.errors import PriorloopError, located
from priorloop.experiment.folder import Job
from priorloop.sweep.planning import Inspection, plan
from priorloop.sweep.workers import Worker

log = logging.getLogger(__name__)

WORKER_BYTES = 1.5e9
WORKER_FILES = 16
"""The descriptors set aside for each worker, which is twice what its pipes take."""


def _work(name: str, *arguments: object) -> Any:
    """Call into `jobs` by name, so that this process never imports torch."""
    from priorloop.sweep import jobs

    with located():
        return getattr(jobs, name)(*arguments)


class Scheduler:
    """Keeps its workers between calls, since an optimising sweeper launches a few jobs at a time."""

    def __init__(self, workers: int | None = None, stack_size: int | None = None) -> None:
        for key, value in {"workers": workers, "stack_size": stack_size}.items():
            if value is not None and (not isinstance(value, int) or value < 1):
                raise PriorloopError(f"hydra.launcher.{key}={value}: the value should be a whole number from 1.")
        self.cores, self.threads = machine.cores(), machine.requested_threads()
        affordable = min(self.cores // (self.threads or 1), int(machine.free_memory() / WORKER_BYTES))
        self.most_workers = max(1, min(workers or affordable, machine.open_files() // WORKER_FILES))
        self.stack_size = stack_size
        self.workers: list[Worker] = []

    def start(self, jobs: int) -> None:
        count = min(self.most_workers, jobs)
        self.workers += [Worker(self.threads or max(1, self.cores // count)) for _ in range(count - len(self.workers))]

    def stop(self, gently: bool = False) -> None:
        while self.workers:
            self.workers.pop().stop(gently)

    def run(self, jobs: Sequence[Job]) -> list[Exception | None]:
        """Do what is missing, and return each job's error, if any."""
        errors: dict[object, Exception] = {}
        if missing := [job for job in jobs if not job.finished]:
            try:
                self.start(len(missing))
                self._run(missing, errors)
            except BaseException:
                self.stop()
                raise
        return [errors.get(job.folder) for job in jobs]

    def _run(self, jobs: Sequence[Job], errors: dict[object, Exception]) -> None:
        (inspecting,) = _first_done([self.workers[0].submit(_work, "inspect", jobs)])
        inspections: list[Inspection] = inspecting.result()
        inspected = list(zip(jobs, inspections, strict=True))
        stacks, trainers = plan([pair for pair in inspected if not pair[1].trained], len(self.workers), self.stack_size)
        log.info(
            f"Training {sum(map(len, stacks))} jobs in {len(stacks)} stacks, {min(trainers, len(stacks))} at a time."
        )
        untrained, trained = deque(stacks), deque(job for job, inspection in inspected if inspection.trained)
        running: dict[Future[Any], tuple[Worker, list[Job]]] = {}
        done = 0
        while untrained or trained or running:
            busy = [worker for worker, _ in running.values()]
            for index, worker in enumerate(self.workers):
                may_train = untrained and index < trainers
                if worker in busy:
                    continue
                if trained and not (may_train and trainers < len(self.workers)):
                    job = trained.popleft()
                    running[worker.submit(_work, "finish", job)] = worker, [job]
                elif may_train:
                    stack = untrained.popleft()
                    running[worker.submit(_work, "train", stack)] = worker, stack
            for future in _first_done(running):
                worker, stack = running.pop(future)
                for job, error in zip(stack, _errors(future, len(stack)), strict=True):
                    if job.finished or error:
                        done += 1
                        log.info(
                            f"[{done}/{len(jobs)}] job {job.folder.name} {'finished' if job.finished else 'failed'}"
                        )
                    if error and not job.finished:
                        errors[job.folder] = error
                    elif not job.finished:
                        trained.append(job)


def _first_done(futures: Collection[Future[Any]]) -> set[Future[Any]]:
    """On Windows, Ctrl-C cannot interrupt a wait, so each wait is short."""
    while not (done := wait(futures, timeout=0.5, return_when=FIRST_COMPLETED).done):
        pass
    return done


def _errors(future: Future[Any], count: int) -> Sequence[Exception | None]:
    try:
        return future.result() or [None] * count
    except BrokenExecutor:
        return [PriorloopError("its process was killed.")] * count
    except Exception as error:
        return [error] * count
