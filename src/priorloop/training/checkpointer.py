"""Saving often enough that little is lost, and seldom enough that it costs little."""

import time
from collections.abc import Callable

from priorloop.data.stream import Position
from priorloop.training.guard import DivergenceGuard
from priorloop.training.module import ContinualModule, StreamCallback
from priorloop.training.stopwatch import Stopwatch

MAX_SHARE_OF_TIME = 0.05


class Checkpointer(StreamCallback):
    """Calls `save` with the number of minibatches done. It comes last, so a task's end is never half saved."""

    def __init__(
        self, save: Callable[[int], None], seconds: float, length: int, guard: DivergenceGuard, stopwatch: Stopwatch
    ) -> None:
        self.save, self.seconds, self.length, self.guard, self.stopwatch = save, seconds, length, guard, stopwatch
        self._due = time.monotonic() + seconds

    def after_minibatch(self, module: ContinualModule, position: Position) -> None:
        started = time.monotonic()
        if started >= self._due and position.number + 1 < self.length:
            with self.stopwatch.paused():
                self.guard.check(module, position)
                self.save(position.number + 1)
            now = time.monotonic()
            self._due = now + (self.seconds and max(self.seconds, (now - started) / MAX_SHARE_OF_TIME))
