"""Writing a file so that a kill or a full disk leaves the old one whole."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from priorloop.errors import PriorloopError

PARTIAL_FILES = ".*.priorloop-partial"


@contextlib.contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path`, and rename over it only once everything is on the disk.

    A file that is replaced keeps its permissions. A new one that is `private` can be read by its owner alone.
    """
    path = path.resolve() if path.is_symlink() else path
    partial = path.with_name(f".{path.name}.{os.getpid()}.priorloop-partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(0o600 if private or path.exists() else 0o666)
        with partial.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise PriorloopError(f"{path} could not be written: {error.strerror}. Earlier files are intact.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write(path: Path, content: bytes | memoryview, private: bool = False) -> None:
    with replacing(path, private) as file:
        file.write(content)
