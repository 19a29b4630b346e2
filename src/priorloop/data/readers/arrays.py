"""NumPy and IDX arrays. Headers are checked before anything is allocated, and never unpickled."""

import math
import struct
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorloop.data.readers.chunk import Chunk, Request, check_size, open_binary, rows_per_chunk, typed_labels
from priorloop.errors import PriorloopError

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_MAX_LABEL_BYTES = 4000


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


def is_idx(path: Path) -> bool:
    return "idx" in path.name.lower() or "ubyte" in path.name.lower()


def label_file(path: Path) -> Path:
    """The IDX file that labels an IDX file of images. Any other file is its own."""
    if not is_idx(path):
        return path
    return path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))


def read_idx(path: Path, request: Request) -> Iterator[Chunk]:
    labels = None
    if request.labelled:
        partner = label_file(path)
        if partner == path or not partner.exists():
            raise PriorloopError(
                f"{path}: no labels were found. Give the images, named like train-images-idx3-ubyte, "
                "with train-labels-idx1-ubyte beside them."
            )
        with open_binary(partner) as file:
            labels = np.concatenate(list(_blocks(partner, file, _idx_header(partner, file))))
    with open_binary(path) as file:
        header = _idx_header(path, file)
        yield from _chunks(path, _blocks(path, file, header), header.shape, labels)


def read_npy(path: Path, request: Request) -> Iterator[Chunk]:
    if request.labelled:
        raise PriorloopError(f"{path}: a .npy file has no labels. Use numpy.savez(file, x=..., y=...).")
    with path.open("rb") as file:
        header = _npy_header(path, file)
        yield from _chunks(path, _blocks(path, file, header), header.shape, None)


def read_npz(path: Path, request: Request) -> Iterator[Chunk]:
    """Reads the arrays x and y, or else the only matrix and the only vector."""
    with zipfile.ZipFile(path) as archive:
        headers = {name: _npy_header(path, archive.open(name)) for name in archive.namelist()}

        def read(usual: str, vector: bool) -> tuple[Iterator[NDArray[Any]], tuple[int, ...]]:
            named = [name for name in headers if name.lower() == f"{usual}.npy"]
            fitting = named or [name for name in headers if (len(headers[name].shape) == 1) == vector]
            if len(fitting) != 1:
                found = ", ".join(name.removesuffix(".npy") for name in headers)
                raise PriorloopError(f"{path}: name the features x and the labels y. It holds: {found}.")
            file = archive.open(fitting[0])
            header = _npy_header(path, file)
            return _blocks(path, file, header), header.shape

        labels = np.concatenate(list(read("y", vector=True)[0])) if request.labelled else None
        yield from _chunks(path, *read("x", vector=False), labels)


def _chunks(
    source: object, blocks: Iterable[NDArray[Any]], shape: tuple[int, ...], labels: NDArray[Any] | None
) -> Iterator[Chunk]:
    """Pair consecutive blocks of an array of `shape` with their labels."""
    if len(shape) < 2:
        raise PriorloopError(f"{source}: features need a row per example, but have shape {shape}.")
    if labels is not None and (labels.size != shape[0] or labels.shape[:1] != shape[:1]):
        raise PriorloopError(f"{source}: {shape[0]} examples need as many labels, not shape {labels.shape}.")
    start = 0
    for block in blocks:
        if block.dtype.kind not in "biuf":
            raise PriorloopError(f"{source}: features must be numbers, not {block.dtype}.")
        stop = start + len(block)
        own = {} if labels is None else typed_labels(labels[start:stop].ravel().tolist())
        yield Chunk(source, block, rows=range(start + 1, stop + 1), **own)
        start = stop


def _idx_header(path: Path, file: IO[bytes]) -> Header:
    zero, code, dimensions = struct.unpack(">HBB", _exactly(path, file, 4))
    if zero or code not in _IDX_TYPES:
        raise PriorloopError(f"{path}: this is not an IDX file. If it is gzipped, end its name in .gz.")
    shape = struct.unpack(f">{dimensions}I", _exactly(path, file, 4 * dimensions))
    return Header(shape, False, np.dtype(_IDX_TYPES[code]))


def _npy_header(path: Path, file: IO[bytes]) -> Header:
    major, _ = np.lib.format.read_magic(file)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    return Header(*read(file))


def _blocks(path: Path, file: IO[bytes], header: Header) -> Iterator[NDArray[Any]]:
    shape, fortran_order, dtype = header
    if dtype.kind not in "biufUS" or dtype.itemsize > _MAX_LABEL_BYTES:
        raise PriorloopError(
            f"{path}: an array has type {dtype}. Pickles are never loaded: save numbers, and labels with .astype(str)."
        )
    if not shape or min(shape) <= 0:
        raise PriorloopError(f"{path}: an array is empty.")
    check_size(path, shape)
    width = math.prod(shape[1:])
    # A column-major array has no consecutive rows, so it is read whole.
    step = shape[0] if fortran_order else rows_per_chunk(width)
    for start in range(0, shape[0], step):
        rows = min(step, shape[0] - start)
        values = np.frombuffer(_exactly(path, file, rows * width * dtype.itemsize), dtype)
        yield values.reshape(rows, *shape[1:], order="F" if fortran_order else "C")
    if file.read(1):  # reading to the end also verifies the archive's checksum
        raise PriorloopError(f"{path}: the file is longer than its header says.")


def _exactly(path: Path, file: IO[bytes], size: int) -> bytes:
    content = file.read(size)
    if len(content) < size:
        raise PriorloopError(f"{path}: the file is truncated: it ends before its header says it should.")
    return content
