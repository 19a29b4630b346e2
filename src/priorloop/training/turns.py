"""What is due around a stream's minibatches. The callbacks and the bare loop each call these, in this order."""

import contextlib

import torch
from torch import Tensor

from priorloop.batch import Batch
from priorloop.data.stream import Position, Stream
from priorloop.devices import computing
from priorloop.methods import Learner

CHECK_EVERY = 100
"""Steps between looks for divergence, since each look waits for the device."""


def learning(learner: Learner, stream: Stream) -> contextlib.AbstractContextManager[None]:
    """Take the threads that a minibatch can use."""
    network = learner.network
    return computing(network.members * stream.largest_minibatch * network.multiplications(), stream.device.type)


def open_task(learner: Learner, stream: Stream, task: int) -> None:
    learner.begin_task(stream.stages[task].examples, stream.preview(task))


def absorb_if_due(learner: Learner, stream: Stream, position: Position, batch: Batch) -> None:
    if learner.recursion == "minibatch":
        learner.absorb([batch])
    elif position.last:
        learner.absorb(stream.training_pass(position.task))


def close_task(learner: Learner, stream: Stream, task: int) -> None:
    learner.end_task()
    stream.keep_examples(task)


def divergences(learner: Learner, position: Position, losses: list[Tensor], hopeless: float) -> dict[int, int]:
    """By job, the step at which it diverged, among the latest steps' `losses`."""
    network = learner.network
    healthy = torch.stack(losses, 1) < hopeless
    healthy[:, -1] &= network.theta.square().sum((1, 2)).isfinite()
    before = (position.number + 1) * learner.steps - len(losses)
    return {
        0 if network.memories else member: before + step + 1 for member, step in reversed((~healthy).nonzero().tolist())
    }
