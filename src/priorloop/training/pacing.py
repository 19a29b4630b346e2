"""Saving often enough that little is lost, and seldom enough that it costs little."""

import contextlib
import time
from collections.abc import Iterator

MAX_SHARE_OF_TIME = 0.05


class Pacing:
    def __init__(self, seconds: float) -> None:
        self.seconds, self._due = seconds, time.monotonic() + seconds

    def due(self) -> bool:
        return time.monotonic() >= self._due

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        now = time.monotonic()
        self._due = now + (self.seconds and max(self.seconds, (now - started) / MAX_SHARE_OF_TIME))
