"""What every reader is asked for and gives back, and the limits that they share."""

import gzip
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from priorloop.errors import PriorloopError

MAX_FEATURES = 1_000_000
MAX_VALUES = 2_000_000_000
MAX_MAGNITUDE = 1e100
CHUNK_VALUES = 1_000_000


@dataclass(frozen=True)
class Request:
    """What the model already expects of a file. The first training file is free to choose."""

    labelled: bool
    label: str = "label"
    columns: Sequence[str] | None = None
    shape: tuple[int, ...] | None = None
    ignore: Sequence[str] = ()


@dataclass(frozen=True)
class Chunk:
    """Consecutive examples of one file."""

    features: NDArray[Any]
    """(examples, ...), in the file's own units."""
    labels: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    files: Sequence[str] | None = None
    """Each example's file, for images."""


def open_binary(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb"))


def tidy(text: str) -> str:
    """Drop outer spaces, and spell accents and Korean letters one way on every system."""
    return unicodedata.normalize("NFC", text.strip())


def label_text(value: object) -> str:
    """A typed label as text, so that 1, 1.0 and "1" name one class. A missing one is empty."""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return "" if value is None else tidy(value.decode() if isinstance(value, bytes) else str(value))


def rows_per_chunk(width: int) -> int:
    return max(1, CHUNK_VALUES // max(width, 20))


def check_size(source: object, shape: Sequence[int]) -> None:
    if math.prod(shape[1:]) > MAX_FEATURES or math.prod(shape) > MAX_VALUES:
        raise PriorloopError(
            f"{source}: {' × '.join(map(str, shape))} values are past the limit of "
            f"{MAX_FEATURES:,} an example and {MAX_VALUES:,} a file. Split the file."
        )


def check_values(source: object, chunk: Chunk, rows: Sequence[int]) -> Chunk:
    """Refuse missing labels and numbers. `rows` numbers the examples as the user sees them."""
    if chunk.labels is not None and "" in chunk.labels:
        raise PriorloopError(f"{source}, row {rows[chunk.labels.index('')]}: the label is empty.")
    if chunk.features.dtype.kind == "f":
        values = chunk.features.reshape(len(chunk.features), -1)
        usable = np.abs(values) < np.float64(MAX_MAGNITUDE)
        if not usable.all():
            row, column = np.argwhere(~usable)[0]
            name = repr(chunk.columns[column]) if chunk.columns else column + 1
            raise PriorloopError(
                f"{source}, row {rows[row]}, column {name}: the value is missing or too large "
                f"({values[row, column]}). Fill it in, or remove the row."
            )
    return chunk
