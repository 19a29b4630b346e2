"""Timing steps through the real training loop: the stream, Lightning and the callbacks."""

import itertools
import time

import torch

from priorloop.experiment.build import load_dataset
from priorloop.experiment.fit import Fit
from priorloop.settings import hydra_session, resolve
from priorloop.settings.arguments import prepare


def step_seconds(jobs, device="cpu"):
    """Seconds a step for a stack of jobs, over its fastest task after the first, between its first and last steps."""
    with hydra_session():
        stack = [resolve([prepare(each) for each in (*job, f"trainer.accelerator={device}")]) for job in jobs]
    fit, marks = Fit(stack, load_dataset(stack[0], None)), []
    fetch, stages = fit.stream.minibatch, fit.stream.stages[1:]
    edges = set(itertools.chain(*((stage.start + 1, stage.stop - 1) for stage in stages)))

    def marking(position):
        if position.number in edges:
            if device != "cpu":
                torch.cuda.synchronize()
            marks.append((time.perf_counter(), position.number))
        return fetch(position)

    fit.stream.minibatch = marking
    for outcome in fit.run(evaluate=False):
        if isinstance(outcome, Exception):
            raise outcome
    return min((end[0] - start[0]) / (end[1] - start[1]) for start, end in zip(marks[::2], marks[1::2], strict=True))
