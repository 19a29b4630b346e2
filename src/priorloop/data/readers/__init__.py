"""Readers only read. They turn a file into chunks of arrays or Arrow tables, so that memory stays bounded."""

import csv
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from priorloop.data.readers import arrays, delimited, images
from priorloop.data.readers.chunk import Chunk, Options, Request, check_size, gather
from priorloop.data.readers.picture import PICTURE_NAME
from priorloop.errors import PriorloopError

__all__ = ["Chunk", "Options", "Request", "gather", "read_file", "read_whole"]

_PARQUET = (".parquet", ".pq")


def read_file(path: Path, request: Request) -> Iterator[Chunk]:
    if not path.exists():
        raise PriorloopError(f"{path}: there is no such file or folder.")
    examples = 0
    try:
        for chunk in _reader_for(path)(path, request):
            examples += len(chunk)
            if request.whole:
                check_size(path, (examples, *chunk.features.shape[1:]))
            yield chunk
    except UnicodeError:
        raise PriorloopError(
            f"{path}: this is not {request.encoding.upper()} text. Save it as 'CSV UTF-8', or name its encoding, "
            "such as data.encoding=cp1252, cp949 or utf-16."
        ) from None
    except (OSError, EOFError, ValueError, csv.Error, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
        reason = str(error).partition("\n")[0]
        raise PriorloopError(f"{path}: the file is damaged, or not what its name says ({reason}).") from None
    if not examples:
        raise PriorloopError(f"{path}: the file has no rows of data.")


def read_whole(path: Path, request: Request) -> Chunk:
    return gather(read_file(path, replace(request, whole=True)))


def _reader_for(path: Path) -> Callable[[Path, Request], Iterator[Chunk]]:
    name = path.name.lower()
    if name.endswith(_PARQUET) or (path.is_dir() and any(path.rglob("*.parquet"))):
        from priorloop.data.readers.parquet import read_parquet  # pyarrow.dataset is slow to import

        return read_parquet
    if path.is_dir() or PICTURE_NAME.search(name):
        return images.read_images
    if name.removesuffix(".gz").endswith((".csv", ".tsv", ".txt")):
        return delimited.read_delimited
    if name.endswith(".npz"):
        return arrays.read_npz
    if name.endswith(".npy"):
        return arrays.read_npy
    if arrays.is_idx(path):
        return arrays.read_idx
    raise PriorloopError(f"{path}: give a .csv, .tsv, .parquet, .npz or IDX file, or a folder of images.")
