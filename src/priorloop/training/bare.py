"""A task without a Trainer, for a caller to whom Lightning's set-up would cost more than the learning."""

import torch

from priorloop.data.stream import Stream
from priorloop.errors import DivergenceError
from priorloop.methods import Learner


def learn_task(learner: Learner, stream: Stream, hopeless_loss: float) -> None:
    """Make the calls that the callbacks make, for a stream of one task."""
    learner.begin_task(stream.stages[0].examples, stream.preview(0))
    losses = []
    for position in stream.positions():
        losses += learner.learn(batch := stream.minibatch(position))
        if learner.recursion == "minibatch":
            learner.absorb([batch])
    if not (torch.stack(losses).max() < hopeless_loss and learner.network.theta.isfinite().all()):
        raise DivergenceError(learner.minibatches)
    if learner.recursion != "minibatch":
        learner.absorb(stream.training_pass(0))
    learner.end_task()
    stream.keep_examples(0)
