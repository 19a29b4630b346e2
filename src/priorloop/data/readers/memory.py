"""Arrays, tensors, sparse matrices, data frames and lists, as Python holds them."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from PIL.Image import Image

from priorloop.data.readers.chunk import Chunk, Request, check_size, label_text, of_pictures, typed_labels
from priorloop.data.readers.columns import column_key, select_columns
from priorloop.data.readers.picture import PICTURE_NAME, holds_pixels
from priorloop.errors import PriorloopError
from priorloop.machine import require_memory


def read_memory(x: Any, y: Any, request: Request, vet: Callable[[NDArray[Any]], Any] = lambda array: array) -> Chunk:
    """Named columns are matched by name. `y` may be None. `vet` may refuse a bare array, or name its columns."""
    try:
        chunk = _examples(_as_rows(x, request), y, request, vet)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PriorloopError(f"x: features must be a table or a rectangular array ({error}).") from None
    return chunk if y is None else replace(chunk, **read_labels(y, len(chunk)))


def _examples(x: Any, y: Any, request: Request, vet: Callable[[NDArray[Any]], Any]) -> Chunk:
    if not _has_named_columns(x):
        if found := _texts_or_pictures(x, request):
            return found
        x = vet(as_array(x))
    if not _has_named_columns(x):
        return _from_array(x)
    columns = _named_columns(x, request)
    if isinstance(x, Sequence) and request.columns and request.open_but_for is not None:
        known = set(map(column_key, [*request.columns, *request.open_but_for]))
        request = replace(request, columns=[*request.columns, *(n for n, _ in columns if column_key(n) not in known)])
    return _from_columns(columns, y, request)


def _as_rows(x: Any, request: Request) -> Any:
    """One row may come alone: as a dict of values, as River has it, or as a frame's `iloc` gives it."""
    if type(x) is dict and all(value is None or np.isscalar(value) for value in x.values()):
        return [x]
    if request.columns and hasattr(x, "iloc") and x.ndim == 1 and request.columns[0] in x.index:
        return [x.to_dict()]
    return list(x) if isinstance(x, Iterator) else x


def _texts_or_pictures(x: Any, request: Request) -> Chunk | None:
    """From a flat sequence of them, or one alone. Strings that mostly end as image files do are paths."""
    items: Any = [x] if isinstance(x, str | os.PathLike | Image) else x
    if not (isinstance(items, list | tuple) or getattr(items, "ndim", 0) == 1) or isinstance(items, torch.Tensor):
        return None
    if any(isinstance(each, list | tuple) for each in itertools.islice(items, 1)):
        return None
    items = list(items)
    if all(isinstance(each, np.ndarray) for each in items) and len({each.shape for each in items}) < 2:
        return None  # these stack, and may be any measurements
    names = [each for each in items if isinstance(each, str) and PICTURE_NAME.search(each)]
    # To a model of text, "I cannot open scan.png" is text.
    are_paths = 2 * len(names) > len(items) and (request.columns is None or os.path.isfile(names[0]))  # noqa: PTH113
    if are_paths or any(map(_is_picture, items)):
        pictures = [Path(each).expanduser() if isinstance(each, str | os.PathLike) else each for each in items]
        for row in (row for row, each in enumerate(pictures, 1) if not _is_picture(each)):
            raise PriorloopError(f"x, row {row}: this is no picture or path, as others are.")
        return Chunk("x", of_pictures(pictures))
    if not any(isinstance(each, str) for each in items):
        return None
    name = x.name if isinstance(getattr(x, "name", None), str) else "text"
    # A model that has its columns takes these by position.
    return Chunk("x", pa.table({name: _column(items)}), named=request.columns is None, only_text=True)


def _is_picture(item: object) -> bool:
    if isinstance(item, np.ndarray):
        return holds_pixels(item.dtype, item.shape)
    return isinstance(item, os.PathLike | Image)


def read_labels(y: Any, count: int) -> dict[str, Any]:
    try:
        return _typed(as_array(y), count)
    except (TypeError, ValueError):
        raise PriorloopError("y: each example needs one label, such as a number or a text.") from None


def _typed(labels: NDArray[Any], count: int) -> dict[str, Any]:
    if labels.size != count or labels.shape[:1] != (count,):
        raise PriorloopError(f"x: {count} examples need as many labels, not shape {labels.shape}.")
    if labels.dtype.kind == "O":  # pandas has missing values of its own
        labels = labels.flatten()
        labels[np.asarray(_column(labels).is_null())] = None
    return typed_labels(list(labels.ravel()) if labels.dtype == np.float32 else labels.ravel().tolist())


def as_array(values: Any) -> NDArray[Any]:
    if type(values) is np.ndarray:
        return values
    if isinstance(values, list | tuple) and values and isinstance(values[0], torch.Tensor):
        values = torch.stack(list(values))
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().to_dense()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()  # type: ignore[no-any-return]
    if hasattr(values, "toarray"):
        check_size("x", values.shape)
        require_memory("x: the sparse matrix, in full,", 12 * np.prod(values.shape), "Use fewer columns.")
        return values.toarray()  # type: ignore[no-any-return]
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan if values.dtype.kind in "biuf" else None, values.data)  # type: ignore[arg-type]
    array = np.asarray(values)
    # NumPy would spell a list's numbers and NaNs as text, where other cells are text.
    return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array


def _has_named_columns(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return bool(x.dtype.names)
    is_frame = hasattr(x, "columns") and (hasattr(x, "iloc") or hasattr(x, "__arrow_c_stream__"))
    return is_frame or (isinstance(x[0] if isinstance(x, Sequence) and x else x, Mapping) and not hasattr(x, "toarray"))


def _named_columns(x: Any, request: Request) -> list[tuple[str, Any]]:
    if isinstance(x, np.ndarray):
        return [(name, x[name]) for name in x.dtype.names or ()]
    if isinstance(x, Sequence):  # a key that a row lacks is a missing value
        names = {name: 0 for row in x for name in row}
        present = {column_key(str(name)) for name in names}
        absent = [name for name in request.columns or () if column_key(name) not in present]
        return [(str(name), [row.get(name) for row in x]) for name in [*names, *absent]]
    if hasattr(x, "items"):
        return [(str(name), values) for name, values in x.items()]
    return list(zip((table := pa.table(x)).column_names, table.columns, strict=True))


def _column(values: Any) -> pa.Array | pa.ChunkedArray:
    """Cells of several types become text, which is then read as a CSV file's is."""
    if isinstance(values, pa.ChunkedArray):
        return values
    values = values.sparse.to_dense() if hasattr(values, "sparse") else values
    if "interval" in str(getattr(getattr(values, "dtype", ""), "categories", "")).lower():  # as pandas.cut gives
        values = values.cat.rename_categories(str)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([label_text(value) if str(value) not in ("<NA>", "NaT") else "" for value in values])


def _from_columns(columns: list[tuple[str, Any]], y: Any, request: Request) -> Chunk:
    table = pa.table([_column(values) for _, values in columns], [name for name, _ in columns])
    if not len(table):
        raise PriorloopError("x: there are no examples.")
    if request.columns is None and request.shape is not None:  # the model's columns go by position
        return Chunk("x", table)
    label_keys = {column_key(request.label), column_key(str(getattr(y, "name", request.label)))}
    labels = [] if y is None or request.columns else list(map(label_text, as_array(y).ravel().tolist()))
    # A column that equals the labels is them, unless it could do so by chance, as a flag that is seldom set could.
    are_numbers = all(re.fullmatch(r"[-\d.]+|True|False", each) for each in set(labels))
    varied = len(labels) - max(Counter(labels).values(), default=0) >= 10
    suspect = len(labels) >= 20 and len(columns) > 1 and (varied or not are_numbers)
    copies = [
        name
        for name, values in zip(table.column_names, table.columns, strict=True)
        if (_recodes(values, labels) if column_key(name) in label_keys else suspect and _equals(values, labels))
    ]
    selection = select_columns("x", table.column_names, request, skip=copies)
    return selection.chunk("x", table, range(1, len(table) + 1))


def _recodes(values: pa.ChunkedArray, labels: list[str]) -> bool:
    if len(set(labels)) == len(labels):  # then any distinct values would
        return _equals(values, labels)
    pairs = set(zip(map(label_text, values.to_pylist()), labels, strict=False))
    return len(pairs) == len(values.unique()) == len(set(labels))


def _equals(values: pa.ChunkedArray, labels: list[str]) -> bool:
    return all(list(map(label_text, values[:rows].to_pylist())) == labels[:rows] for rows in (20, None))


def _from_array(array: NDArray[Any]) -> Chunk:
    if array.ndim == 0 or array.size == 0:
        raise PriorloopError("x: there are no examples.")
    if array.ndim < 2:
        raise PriorloopError(f"x: features need a row per example, but have shape {array.shape}.")
    check_size("x", array.shape)
    if array.dtype.kind in "biuf":
        return Chunk("x", array)
    if array.ndim > 2 or array.dtype.kind == "c":
        raise PriorloopError(f"x: features of shape {array.shape} must be real numbers, not {array.dtype}.")
    return Chunk("x", pa.table(list(map(_column, array.T)), list(map(str, range(array.shape[1])))))
