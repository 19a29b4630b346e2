"""Errors that the command line prints as one short message, with no traceback."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


class PriorloopError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""


class DivergenceError(PriorloopError):
    """Training blew up."""

    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step

    def __str__(self) -> str:
        return f"training diverged at step {self.step}. Try a smaller lr."


class Interrupted(BaseException):
    """SIGINT or SIGTERM arrived. Unlike KeyboardInterrupt, Lightning and Hydra let it through."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal
        self.folder: Path | None = None


@contextlib.contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """Tell an interruption which folder holds the work so far."""
    try:
        yield
    except Interrupted as interruption:
        interruption.folder = folder
        raise
