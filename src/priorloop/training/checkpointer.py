"""Saving along the stream."""

from collections.abc import Callable

from priorloop.data.stream import Position
from priorloop.training.guard import DivergenceGuard
from priorloop.training.module import ContinualModule, StreamCallback
from priorloop.training.pacing import Pacing
from priorloop.training.stopwatch import Stopwatch


class Checkpointer(StreamCallback):
    """Calls `save` with the number of minibatches done. It comes last, so a task's end is never half saved."""

    def __init__(
        self, save: Callable[[int], None], seconds: float, length: int, guard: DivergenceGuard, stopwatch: Stopwatch
    ) -> None:
        self.save, self.length, self.guard, self.stopwatch = save, length, guard, stopwatch
        self.pacing = Pacing(seconds)

    def after_minibatch(self, module: ContinualModule, position: Position) -> None:
        if self.pacing.due() and position.number + 1 < self.length:
            with self.pacing.saving(), self.stopwatch.paused():
                self.guard.check(module, position)
                self.save(position.number + 1)
