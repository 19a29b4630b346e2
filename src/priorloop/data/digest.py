"""Telling whether a file or a folder has changed, or has been damaged."""

import hashlib
import json
import os
import zipfile
from pathlib import Path

from priorloop.errors import PriorloopError


def digest(path: Path) -> str:
    """Of a file's content, or of the names and contents under a folder."""
    if not path.exists():
        raise PriorloopError(f"{path}: there is no such file or folder.")
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    found = (Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names)
    files = sorted(file for file in found if file.is_file() and not file.name.startswith("."))
    listing = [(file.relative_to(path).as_posix(), digest(file)) for file in files]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def is_intact(path: Path, tensors: bool = True) -> bool:
    """Whether an archive of torch's is there, and its checksums hold, which `torch.load` does not check."""
    try:
        with zipfile.ZipFile(path) as archive:
            # torch stores entries as they are, so they cannot add up to more than the file.
            if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size:
                return False
            if tensors:
                return archive.testzip() is None
            return any(archive.read(name) for name in archive.namelist() if name.endswith("/data.pkl"))
    except (MemoryError, PermissionError):
        raise
    except Exception:  # a damaged archive can fail in nearly any way
        return False
