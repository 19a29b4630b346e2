"""A checkpoint as a zip archive, which can be checked without torch."""

from pathlib import Path

from priorloop.data.digest import is_intact
from priorloop.errors import PriorloopError


def damaged(source: object) -> PriorloopError:
    return PriorloopError(f"{source} is damaged, or is not a priorloop checkpoint.")


def holds_checkpoint(path: Path) -> bool:
    """Whether a file was written as one. It may be damaged."""
    with path.open("rb") as file:
        start = file.read(256)
    return start.startswith(b"PK") and b"/data.pkl" in start and b"\x00config" in start


def check_archive(path: Path, tensors: bool = True) -> None:
    if not path.is_file():
        raise PriorloopError(f"{path}: there is no such checkpoint. Give a run's model.ckpt.")
    if not is_intact(path, tensors):
        raise damaged(path)
