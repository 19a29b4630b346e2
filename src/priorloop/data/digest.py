"""Telling whether a file or a folder has changed."""

import hashlib
import json
from pathlib import Path

from priorloop.errors import PriorloopError


def digest(path: Path) -> str:
    """Of a file's content, or of the names and contents under a folder."""
    if not path.exists():
        raise PriorloopError(f"{path}: there is no such file or folder.")
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    files = sorted(file for file in path.rglob("[!.]*") if file.is_file())
    listing = [(file.relative_to(path).as_posix(), digest(file)) for file in files]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
