"""Readers turn a file into chunks of examples, so that any size can be read in bounded memory."""

import csv
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from priorloop.data.readers import arrays, delimited, images
from priorloop.data.readers.chunk import Chunk, Request, check_size, rows_per_chunk
from priorloop.data.readers.columns import select_columns
from priorloop.errors import PriorloopError

__all__ = ["Chunk", "Request", "read_file", "read_memory"]


def read_file(path: Path, request: Request) -> Iterator[Chunk]:
    if not path.exists():
        raise PriorloopError(f"{path}: there is no such file or folder.")
    examples = 0
    try:
        for chunk in _reader_for(path)(path, request):
            examples += len(chunk.features)
            if request.labelled:
                check_size(path, (examples, *chunk.features.shape[1:]))
            yield chunk
    except UnicodeDecodeError:
        raise PriorloopError(f"{path}: this is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except (OSError, EOFError, ValueError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise PriorloopError(f"{path}: the file is damaged, or not what its name says ({error}).") from None
    if not examples:
        raise PriorloopError(f"{path}: the file has no rows of data.")


def read_memory(features: Any, labels: Any, request: Request) -> Iterator[Chunk]:
    """Read an array, or a data frame whose columns are matched by name."""
    columns = None
    try:
        if hasattr(features, "columns"):
            selection = select_columns("x", list(map(str, features.columns)), request)
            columns = selection.names
            features = np.column_stack([features[features.columns[i]] for i in selection.features]).astype(float)
        features = np.asarray(features)
    except (TypeError, ValueError) as error:
        raise PriorloopError(f"x: features must be a rectangular array of numbers ({error}).") from None
    if features.ndim == 0 or features.size == 0:
        raise PriorloopError("x: there are no examples.")
    step = rows_per_chunk(features[0].size)
    blocks = (features[start : start + step] for start in range(0, len(features), step))
    for chunk in arrays.array_chunks(
        "x", blocks, features.shape, None if labels is None else np.asarray(labels, dtype=object)
    ):
        yield Chunk(chunk.features, chunk.labels, columns)


def _reader_for(path: Path) -> Callable[[Path, Request], Iterator[Chunk]]:
    name = path.name.lower()
    if path.is_dir() or path.suffix.lower() in images.SUFFIXES:
        return images.read_images
    if name.removesuffix(".gz").endswith((".csv", ".tsv", ".txt")):
        return delimited.read_delimited
    if name.endswith((".parquet", ".pq")):
        from priorloop.data.readers.parquet import read_parquet  # pyarrow is slow to import

        return read_parquet
    if name.endswith(".npz"):
        return arrays.read_npz
    if name.endswith(".npy"):
        return arrays.read_npy
    if arrays.is_idx(path):
        return arrays.read_idx
    raise PriorloopError(f"{path}: give a .csv, .tsv, .parquet, .npz or IDX file, or a folder of images.")
