"""What every reader is asked for and gives back, and the limits that they share."""

import gzip
import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from priorloop.errors import PriorloopError

MAX_FEATURES = 1_000_000
MAX_VALUES = 2_000_000_000
CHUNK_VALUES = 1_000_000


@dataclass(frozen=True)
class EncoderOptions:
    """Which pretrained model reads texts and pictures, and how it runs."""

    name: str = "auto"
    accelerator: str = "auto"
    cache: Path | None = None
    """A folder for its outputs."""
    progress: bool = False


@dataclass(frozen=True)
class Options:
    """What the user says about their data: the `data.` keys that all commands share."""

    label: str | None = None
    ignore: Sequence[str] = ()
    kinds: dict[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    decimal: str | None = None
    day_first: bool | None = None
    rename: dict[str, str] = field(default_factory=dict)
    exact_labels: bool = False
    allow: Sequence[str] = ()
    encoder: EncoderOptions = EncoderOptions()

    def allowing(self, what: str) -> "Options":
        return replace(self, allow=[*self.allow, what])


@dataclass(frozen=True)
class Request:
    """What the model already expects of a file. The first training file is free to choose."""

    labelled: bool
    label: str = "label"
    columns: Sequence[str] | None = None
    shape: tuple[int, ...] | None = None
    ignore: Sequence[str] = ()
    encoding: str = "utf-8"
    whole: bool = False
    """Whether all of it will be held at once, which limits its size."""
    open_but_for: Sequence[str] | None = None
    """If given, rows that are dicts may bring further columns, other than these."""

    @classmethod
    def of_first(cls, labelled: bool, options: Options) -> "Request":
        return cls(labelled, options.label or "label", ignore=options.ignore, encoding=options.encoding)


@dataclass(frozen=True)
class Chunk:
    """Consecutive examples of one source."""

    source: object
    features: NDArray[Any] | pa.Table
    """(examples, ...) in the file's own units, a table's feature columns as they were stored, or `Picture`s."""
    labels: Sequence[str] | None = None
    rows: Sequence[int] | NDArray[np.intp] = range(1, 2**62)
    """Each example's number, as the user sees it."""
    label_type: str = "str"
    named: bool = False
    """Whether a table's columns have names of their own."""
    only_text: bool = False
    """Whether the table's one column is known to be free text."""
    files: Sequence[str] | None = None
    """Each example's file, for images."""
    passed_over: Sequence[str] = ()
    """The columns or files that were not asked for."""
    spellings: dict[str, str] = field(default_factory=dict)
    """Labels from Python as they were given, where `tidy` has changed them."""

    def __post_init__(self) -> None:
        if self.labels is not None and "" in self.labels:
            raise PriorloopError(
                f"{self.place(self.labels.index(''))}: the label is empty. Fill it in, or remove the row."
            )

    def __len__(self) -> int:
        return len(self.features)

    @property
    def has_pictures(self) -> bool:
        """They are opened only as they are encoded, so a folder of photos need not fit in memory."""
        return len(self.features.shape) == 1

    @property
    def column_names(self) -> list[str] | None:
        return self.features.column_names if self.named else None  # type: ignore[union-attr]

    def part(self, rows: slice) -> "Chunk":
        labels, files = (each and each[rows] for each in (self.labels, self.files))
        return replace(
            self, features=self.features[rows], labels=labels, files=files, rows=self.rows[: len(self)][rows]
        )

    def place(self, example: int, column: str | None = None) -> str:
        return f"{self.source}, row {self.rows[example]}" + ("" if column is None else f", column {column!r}")


def of_pictures(pictures: Sequence[object]) -> NDArray[np.object_]:
    return np.fromiter(pictures, object, len(pictures))


def gather(chunks: Iterable[Chunk]) -> Chunk:
    """A whole source."""
    first, *rest = chunks = list(chunks)
    if not rest:
        return first
    join = pa.concat_tables if isinstance(first.features, pa.Table) else np.concatenate
    return replace(
        first,
        features=join([chunk.features for chunk in chunks]),
        labels=None if first.labels is None else [label for chunk in chunks for label in chunk.labels or ()],
        rows=np.concatenate([np.asarray(chunk.rows[: len(chunk)]) for chunk in chunks]),
        spellings={text: given for chunk in chunks for text, given in chunk.spellings.items()},
    )


def gather_any(chunks: Sequence[Chunk]) -> Chunk:
    """A few rows from separate calls, whose columns may grow in number, or differ in type. Text holds any type."""
    if names := chunks[-1].column_names:
        chunks = [_with_columns(chunk, names) for chunk in chunks]
    tables = [chunk.features for chunk in chunks if isinstance(chunk.features, pa.Table)]
    first, *others = dict.fromkeys(chunk.features.shape[1:] for chunk in chunks)
    if others:
        raise PriorloopError(f"{chunks[-1].source}: examples have shape {others[0]}, and the first had {first}.")
    if tables and (len(tables) < len(chunks) or len({table.schema for table in tables}) > 1):
        texts = pa.schema(dict.fromkeys(tables[0].column_names, pa.string()))
        columns = (
            each.columns if isinstance(each, pa.Table) else list(each.T)
            for each in [chunk.features for chunk in chunks]
        )
        chunks = [
            replace(chunk, features=pa.table(own, texts.names).cast(texts))
            for chunk, own in zip(chunks, columns, strict=True)
        ]
    return gather(chunks)


def _with_columns(chunk: Chunk, names: Sequence[str]) -> Chunk:
    table: pa.Table = chunk.features
    for name in names[len(chunk.column_names or names) :]:
        table = table.append_column(name, pa.nulls(len(table)))
    return replace(chunk, features=table)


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


def typed_labels(values: Sequence[Any]) -> dict[str, Any]:
    """A chunk's `labels`, and the `label_type` and `spellings` that predictions go back to."""
    distinct = dict.fromkeys(values)
    kinds = {type(value.item() if isinstance(value, np.generic) else value).__name__ for value in distinct}
    kind = "float" if kinds == {"int", "float"} else kinds.pop() if len(kinds) == 1 else "str"
    texts = {value: label_text(value) for value in distinct}
    return {
        "labels": [texts[value] for value in values],
        "label_type": kind if kind in LABEL_TYPES else "str",
        "spellings": {
            text: str(value) for value, text in texts.items() if isinstance(value, str) and text not in texts
        },
    }


def is_of_type(label: str, label_type: str) -> bool:
    """Whether a value of that type has this very text."""
    try:
        return label_text(LABEL_TYPES[label_type](label)) == label
    except (ValueError, KeyError):
        return False


LABEL_TYPES: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": {"True": True, "False": False}.__getitem__,
}


def rows_per_chunk(width: int) -> int:
    return max(1, CHUNK_VALUES // max(width, 20))


def check_size(source: object, shape: Sequence[int]) -> None:
    if math.prod(shape[1:]) > MAX_FEATURES or math.prod(shape) > MAX_VALUES:
        raise PriorloopError(
            f"{source}: {' × '.join(map(str, shape))} values are past the limit of "
            f"{MAX_FEATURES:,} an example and {MAX_VALUES:,} a file. Split the file."
        )
