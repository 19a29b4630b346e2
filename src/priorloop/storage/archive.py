"""A checkpoint as a zip archive, which can be checked without torch."""

import zipfile
from pathlib import Path

from priorloop.errors import PriorloopError


def damaged(source: object) -> PriorloopError:
    return PriorloopError(f"{source} is damaged, or is not a priorloop checkpoint.")


def holds_checkpoint(path: Path) -> bool:
    """Whether a file was written as one. It may be damaged."""
    with path.open("rb") as file:
        start = file.read(256)
    return start.startswith(b"PK") and b"/data.pkl" in start and b"\x00config" in start


def check_archive(path: Path) -> None:
    """Verify every checksum."""
    if not path.is_file():
        raise PriorloopError(f"{path}: there is no such checkpoint. Give a run's model.ckpt.")
    try:
        with zipfile.ZipFile(path) as archive:
            # torch stores entries as they are, so they cannot add up to more than the file.
            if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size or archive.testzip():
                raise ValueError
    except (MemoryError, PermissionError):
        raise
    except Exception:  # a damaged archive can fail in nearly any way
        raise damaged(path) from None
