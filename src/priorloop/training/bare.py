"""A job without a Trainer, for callers to whom importing and setting up Lightning costs more than the learning."""

from priorloop.data.stream import Stream
from priorloop.errors import DivergenceError
from priorloop.methods import Learner
from priorloop.training import turns


def learn_stream(learner: Learner, stream: Stream, hopeless_loss: float) -> None:
    losses = []
    with turns.learning(learner, stream):
        for position in stream.positions():
            if not position.in_task:
                turns.open_task(learner, stream, position.task)
            losses += learner.learn(batch := stream.minibatch(position))
            turns.absorb_if_due(learner, stream, position, batch)
            if position.last:
                turns.close_task(learner, stream, position.task)
            if position.last or len(losses) >= turns.CHECK_EVERY:
                if diverged := turns.divergences(learner, position, losses, hopeless_loss):
                    raise DivergenceError(diverged[0])
                losses.clear()
