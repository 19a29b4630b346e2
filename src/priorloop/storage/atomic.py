"""Writing a file so that a kill or a full disk leaves the old one whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from priorloop.errors import PriorloopError

PARTIAL_FILES = ".*.priorloop-partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and rename over it only once everything is on the disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.priorloop-partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise PriorloopError(f"{path} could not be written: {error.strerror}. Earlier files are intact.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)
