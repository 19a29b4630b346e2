"""Matching a table's header to the columns that are wanted."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from priorloop.data.readers.chunk import Chunk, Request, check_size, tidy, typed_labels
from priorloop.errors import PriorloopError, some_of

# What pandas calls a saved row index, which would leak the order of the rows into the features.
_ROW_INDEX = re.compile(r"|unnamed:_\d+|__index_level_\d+__")


def column_key(name: str) -> str:
    return re.sub(r"\s+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


@dataclass(frozen=True)
class Selection:
    """Where the features and the label lie in a row."""

    names: list[str]
    features: list[int]
    label: int | None
    passed_over: list[str]

    def chunk(
        self, source: object, table: pa.Table, rows: Sequence[int] | NDArray[np.intp], named: bool = True
    ) -> Chunk:
        labels = {} if self.label is None else typed_labels(table[self.label].to_pylist())
        features = table.select(self.features).rename_columns(self.names)
        return Chunk(source, features, rows=rows, named=named, passed_over=self.passed_over, **labels)


def select_columns(source: object, header: Sequence[str], request: Request, skip: Collection[str] = ()) -> Selection:
    """Match names exactly where possible, and otherwise whatever their letter case. `skip` are no features."""
    names = [tidy(name) for name in header]
    keys = [column_key(name) for name in names]
    spellings = [(Counter(found), {name: i for i, name in enumerate(found)}) for found in (names, keys)]

    def find(name: str, remedy: str = "") -> int:
        for wanted, (counts, positions) in zip((tidy(name), column_key(name)), spellings, strict=True):
            if counts[wanted] > 1:
                raise PriorloopError(f"{source}: more than one column is named {name!r}. Rename one.")
            if counts[wanted]:
                return positions[wanted]
        raise PriorloopError(f"{source}: there is no column {name!r} among: {some_of(names, 8)}. {remedy}")

    label = (
        find(request.label, "Name the label's column with data.label=, or add a header.") if request.labelled else None
    )
    if request.columns is not None:
        remedy = "Add it, or do without it by data.ignore=." if len(request.columns) > 1 else "Name it in a header."
        features = [find(name, remedy) for name in request.columns]
    else:
        if "" in names[1:]:
            raise PriorloopError(f"{source}: column {names.index('', 1) + 1} has no name. Name it, or remove it.")
        skipped = {label, *(find(name, "Correct data.ignore.") for name in request.ignore)}
        features = [
            find(name)
            for position, (name, key) in enumerate(zip(names, keys, strict=True))
            if position not in skipped and name not in skip and not _ROW_INDEX.fullmatch(key)
        ]
    if not features:
        raise PriorloopError(f"{source}: there are no feature columns.")
    check_size(source, (1, len(features)))
    used = {label, *features}
    passed_over = [name for position, name in enumerate(names) if name and position not in used]
    return Selection(list(request.columns or (names[position] for position in features)), features, label, passed_over)


def check_names(chunk: Chunk, key: str, given: Iterable[str], names: Sequence[str]) -> None:
    for name in (name for name in given if column_key(name) not in map(column_key, names)):
        raise PriorloopError(
            f"{chunk.source}: there is no column {name!r} among: {some_of(names, 8)}. Correct data.{key}."
        )
