"""Errors that the command line prints as one short message, with no traceback."""

import contextlib
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path


class PriorloopError(Exception):
    """Something that the user can put right. The message names the cause and the remedy.

    Example:
        >>> import priorloop
        >>> priorloop.train([[0.0], [1.0]], [0, 1], lamda=1)
        Traceback (most recent call last):
        priorloop.errors.PriorloopError: there is no key lamda. Did you mean lambda?
    """


class AlreadyLearntError(PriorloopError):
    """A file's rows are exactly those of an earlier one."""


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


def some_of(names: Iterable[object], most: int = 5, longest: int = 40) -> str:
    """Users' own names, listed for a message of one line."""
    texts = list(dict.fromkeys(map(str, names)))
    shown = ", ".join(printable(text[:longest].replace("\n", " ")) for text in texts[:most])
    return shown + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey, apart from line breaks."""
    return re.sub(r"[\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda match: ascii(match[0])[1:-1], text)


@contextlib.contextmanager
def located() -> Iterator[None]:
    """A sweep lists each failure on one line, so an unforeseen one takes its place along: the user's own, if any."""
    try:
        yield
    except (PriorloopError, OSError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        libraries = (str(Path(__file__).parent), *(sysconfig.get_path(name) for name in ("stdlib", "purelib")), "<")
        frame = next((each for each in frames[::-1] if not each.filename.startswith(libraries)), frames[-1])
        cause = str(error).partition("\n")[0]
        raise PriorloopError(f"{frame.filename}, line {frame.lineno}: {type(error).__name__}: {cause}") from error


@contextlib.contextmanager
def resumable(folder: Path) -> Iterator[None]:
    """Tell an interruption which folder holds the work so far."""
    try:
        yield
    except Interrupted as interruption:
        interruption.folder = folder
        raise
