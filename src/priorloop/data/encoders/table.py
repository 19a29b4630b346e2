"""A table's encoder. It only ever gains inputs, so following the data changes nothing that a model has learnt."""

import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.batch import TOTAL_VARIANCE
from priorloop.data.encoders.cells import BLANK, Cells, Column, Words, array_cells
from priorloop.data.encoders.choosing import choose_columns
from priorloop.data.encoders.ramps import Need, Ramps
from priorloop.data.encoders.reading import Learnt, read_cells
from priorloop.data.encoders.source import Source
from priorloop.data.encoders.texts import embed_columns, text_columns
from priorloop.data.pretrained import Embedding
from priorloop.data.readers import Chunk, Options
from priorloop.data.readers.chunk import check_size, rows_per_chunk
from priorloop.data.readers.columns import check_names, column_key
from priorloop.errors import PriorloopError, some_of

BINS_IN_ALL = 256
LEADING_ROWS = 50
"""In sequence, only these set a column's scale."""
RARE_AFTER = 256
"""Once a column has this many categories, another gets its input only when it comes a second time."""
REMEMBERED = 5000
"""So many of a column's categories that have come once are remembered."""
NO_INPUT = -1


class Style(NamedTuple):
    """What the learner needs of its inputs."""

    grows: bool = True
    """A module has a fixed number of inputs, so it gets one for each number, and flags from the first file alone."""
    bins: int = 16
    """The most narrow ramps in a column."""
    in_sequence: bool = False
    """Whether the encoding must follow from the rows' sequence alone, however they are batched."""
    height: float = 1.5
    """How far a column's wide ramp rises over its usual values. The higher, the more a straight line is favoured."""


class Coded(NamedTuple):
    """Rows in a compact form, from which their inputs follow."""

    numbers: NDArray[Any]
    flags: NDArray[np.int32]
    """(rows, any number): the inputs that are set, or NO_INPUT."""


class _Word(NamedTuple):
    """A flag that a file calls for, with the first row that does."""

    row: int
    column: int
    cycle: str
    word: str


@dataclass(frozen=True)
class TableEncoder:
    """Numbers become ramps. Categories, missing values and the cycles of dates each become a flag.

    Free text goes through a pretrained model, whose outputs are the first inputs.
    """

    columns: list[Column]
    named: bool
    style: Style = field(default_factory=Style)
    width: int = 0
    gain: float = 1.0
    ramps: Ramps = field(default_factory=Ramps)
    flags: dict[tuple[int, str], dict[str, int]] = field(default_factory=dict)
    """As `Cells.words` is keyed, each word's input. One that was its column's only value has none."""
    met_once: dict[int, set[int]] = field(default_factory=dict)
    """By column, checksums of the categories that have come once and have no input."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The first file's columns that are no features, with the reason."""
    header: tuple[str, ...] = ()
    """If there are such, all its columns in order, for arrays that still have them."""
    widest_factor: float = 1200
    """With more inputs, their covariance is kept as its diagonal, so that time and memory stay in proportion."""
    embedding: Embedding | None = None
    texts: tuple[int, ...] = ()
    """The columns that the first file had as text."""

    @classmethod
    def for_chunk(cls, chunk: Chunk, style: Style, options: Options, whole: bool = True) -> "TableEncoder":
        """Unless the chunk is a `whole` file, it is only a stream's first rows."""
        if not (texts := text_columns(chunk, options)) and options.encoder.name not in ("auto", "none"):
            raise PriorloopError(
                f"{chunk.source}: there is no free text or picture for encoder={options.encoder.name}. "
                'Drop the key, or name a column, as in data.kinds="{title: text}".'
            )
        if not isinstance(chunk.features, pa.Table):
            places = range(chunk.features.shape[1])
            return cls([Column(str(place + 1), "numbers", whole=False) for place in places], False, style)
        sources = [Source(chunk, name, chunk.features[place]) for place, name in enumerate(chunk.features.column_names)]
        columns, left_out = choose_columns(chunk, sources, texts, options, whole)
        header = tuple(chunk.features.column_names) if left_out else ()
        encoder = cls(columns, chunk.named, style, left_out=left_out, header=header)
        return encoder._with_texts([each for each in sources if each.name in texts], options) if texts else encoder

    def _with_texts(self, sources: Sequence[Source], options: Options) -> "TableEncoder":
        sample = [text for each in sources for text in each.texts[:: 1 + len(each.texts) // 1000].to_pylist()]
        embedding = Embedding.for_examples("text", sample, options.encoder)
        texts = tuple(index for index, column in enumerate(self.columns) if column.kind == "text")
        return replace(self, embedding=embedding, texts=texts, width=len(texts) * embedding.width)

    @property
    def embedded(self) -> int:
        return len(self.texts) * self.embedding.width if self.embedding else 0

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    @cached_property
    def all_numbers(self) -> bool:
        return all(column.kind == "numbers" for column in self.columns)

    @cached_property
    def _names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def all_names(self) -> Sequence[str]:
        """In order, with the columns that are left out or ignored."""
        return self.header or self._names

    @cached_property
    def column_names(self) -> list[str] | None:
        return [column.name for column in self.columns if column.kind != "ignored"] if self.named else None

    def without(self, names: Sequence[str]) -> "TableEncoder":
        """Read these columns as missing from now on."""
        keys = set(map(column_key, names))
        columns = [replace(each, kind="ignored") if column_key(each.name) in keys else each for each in self.columns]
        return replace(self, columns=columns) if keys else self

    def read(self, chunk: Chunk, options: Options) -> Cells:
        return self._read(chunk, options, learning=False)[0]

    def study(self, chunk: Chunk, options: Options) -> tuple["TableEncoder", Cells]:
        """Read a training file, and note what it shows of its columns."""
        cells, columns = self._read(chunk, options, learning=True)
        return self if columns is self.columns or columns == self.columns else replace(self, columns=columns), cells

    def grown_by(self, cells: Cells) -> "TableEncoder":
        """With inputs for whatever is new in a training file's cells."""
        if not (self.width > self.embedded or self.flags or self.ramps.constants):
            leading = cells.part(slice(LEADING_ROWS if self.style.in_sequence else None))
            first = self._plus(leading, by_row=False)._with_gain(leading)
            return first._grown_further(cells.part(slice(len(leading.numbers), None)))
        return self._grown_further(cells)

    def _grown_further(self, cells: Cells) -> "TableEncoder":
        return self if not self.style.grows or self._covers(cells) else self._plus(cells, by_row=True)

    def _covers(self, cells: Cells) -> bool:
        low, high = self._covered
        return not ((cells.numbers < low) | (cells.numbers > high)).any() and all(
            vocabulary[code] in self.flags.get(key, ())
            for key, (codes, vocabulary) in cells.words.items()
            for code in np.unique(codes[codes >= 0])
        )

    @cached_property
    def _covered(self) -> NDArray[np.float64]:
        return self.ramps.covered(len(self.columns))

    def _plus(self, cells: Cells, by_row: bool) -> "TableEncoder":
        columns, (grows, bins, in_sequence, height) = self.columns, self.style
        bins = min(bins, BINS_IN_ALL // max(1, sum(column.kind == "numbers" for column in columns))) * grows
        leading = LEADING_ROWS if in_sequence else None
        ramps, constants = self.ramps.needs(cells.numbers, bins if bins > 2 else 0, height, grows, leading)
        flags, needs = {key: dict(words) for key, words in self.flags.items()}, list[Need | _Word](ramps)
        met_once = {index: set(checksums) for index, checksums in self.met_once.items()}
        for key, words in cells.words.items():
            new = _new_words(columns[key[0]], words, flags.setdefault(key, {}), met_once.setdefault(key[0], set()))
            needs += [_Word(row, *key, word) for row, word in new]
        # This order makes the model the same whatever the order of the columns, and however rows are batched.
        names = [column_key(column.name) if self.named else "" for column in columns]
        needs.sort(key=lambda need: (need.row * by_row, names[need.column], need.column))
        placed = list(zip(needs, itertools.count(self.width)))
        for need, place in placed:
            if isinstance(need, _Word):
                flags[need.column, need.cycle][need.word] = place
        check_size("The encoded table", (1, width := self.width + len(needs)))
        added = [(need, place) for need, place in placed if isinstance(need, Need)]
        return replace(self, width=width, flags=flags, met_once=met_once, ramps=self.ramps.plus(added, constants))

    def news_since(self, earlier: "TableEncoder") -> list[str]:
        """What a later file has brought, a line each."""
        lines = []
        for (index, cycle), words in self.flags.items():
            new = [word or "(blank)" for word in words if word not in earlier.flags.get((index, cycle), ())]
            lines += [f"New in {self.columns[index].name!r}: {some_of(new)}."] if new and not cycle else []
        if wider := dict.fromkeys(
            self.columns[index].name for index in self.ramps.places[0, earlier.ramps.places.shape[1] :]
        ):
            lines.append(f"Numbers beyond those learnt so far, in: {some_of(wider)}.")
        return lines

    def inputs_of_dates(self) -> list[int]:
        return [place for (_, cycle), words in self.flags.items() if cycle for place in words.values() if place >= 0]

    def code(self, cells: Cells) -> Coded:
        flags = np.empty((len(cells.numbers), len(cells.words)), np.int32)
        for slot, (key, (codes, vocabulary)) in enumerate(cells.words.items()):
            known = self.flags.get(key, {})
            if len(codes) < len(vocabulary):  # a few rows of a long file
                flags[:, slot] = [known.get(vocabulary[code], NO_INPUT) if code >= 0 else NO_INPUT for code in codes]
            else:
                flags[:, slot] = np.array([*(known.get(word, NO_INPUT) for word in vocabulary), NO_INPUT])[codes]
        return Coded(cells.numbers, flags)

    def encode(self, cells: Cells, out: Tensor | None = None) -> Tensor:
        inputs = self.expand(self.code(cells), out)
        if cells.embedded:
            inputs[:, : self.embedded] = torch.from_numpy(cells.embedded.inputs)
        return inputs

    def expand(self, coded: Coded, out: Tensor | None = None) -> Tensor:
        """(rows, width + 1), where the last column is the bias's 1."""
        count, step = len(coded.numbers), rows_per_chunk(8 * self.width)
        inputs = np.empty((count, self.width + 1), np.float32) if out is None else out.numpy()
        for start in range(0, count, step):
            rows = slice(start, start + step)
            (block := inputs[rows]).fill(0)
            block[:, self.ramps.places[1]] = self.ramps.heights(coded.numbers[rows])
            if coded.flags.size:
                np.put_along_axis(block, coded.flags[rows], 1, 1)  # NO_INPUT lands on the bias, which is set next
            if self.gain != 1:
                block *= self.gain
            block[:, -1] = 1
        return torch.from_numpy(inputs)

    def to_stored(self) -> dict[str, Any]:
        ramps = torch.from_numpy(self.ramps.shapes), torch.from_numpy(self.ramps.places), self.ramps.constants
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        plain["met_once"] = {index: sorted(checksums) for index, checksums in self.met_once.items() if checksums}
        plain["embedding"] = self.embedding and vars(self.embedding)
        return plain | {"columns": list(map(vars, self.columns)), "style": tuple(self.style), "ramps": ramps}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "TableEncoder":
        (shapes, places, constants), columns = stored["ramps"], [Column(**each) for each in stored["columns"]]
        return replace(
            cls(**stored),
            columns=columns,
            met_once={index: set(checksums) for index, checksums in stored.get("met_once", {}).items()},
            embedding=Embedding(**stored["embedding"]) if stored.get("embedding") else None,
            style=Style(*stored["style"]),
            ramps=Ramps(shapes.numpy(), places.numpy(), constants),
        )

    def _read(self, chunk: Chunk, options: Options, learning: bool) -> tuple[Cells, list[Column]]:
        table, count, names = chunk.features, math.prod(chunk.features.shape[1:]), self._names
        if chunk.has_pictures:
            takes = "text" if self.embedding else "rows of a table or an array"
            raise PriorloopError(f"{chunk.source}: the model takes {takes}, not images.")
        placed = self.header if count == len(self.header) else names
        if not (chunk.named and self.named) and count != len(placed):
            raise PriorloopError(f"{chunk.source}: examples have {count} values, but the model takes {len(names)}.")
        if isinstance(table, np.ndarray):
            if self.all_numbers and placed is names:
                return array_cells(chunk, table.reshape(-1, count), names), self.columns
            table = pa.table([pa.array(each, from_pandas=True) for each in table.reshape(-1, count).T], list(placed))
        if chunk.named and self.named:
            check_names(chunk, "ignore", options.ignore, [*names, *self.left_out, *chunk.passed_over])
            # A reader names columns as they were asked for, and a first file's as they are.
            values = dict(zip(table.column_names, table.columns, strict=True))
        else:
            values = dict(zip(placed, table.columns, strict=True))
        sources = {
            index: Source(chunk, column.name, values[column.name])
            for index, column in enumerate(self.columns)
            if column.kind != "ignored"
        }
        columns = [
            replace(column, kind=sources[index].kind()) if learning and column.kind == "blank" else column
            for index, column in enumerate(self.columns)
        ]
        learnt = [Learnt(self.ramps.wide.get(index), self.flags.get((index, ""), {})) for index in range(len(names))]
        cells, columns = read_cells(chunk, sources, columns, learnt, options)
        if self.embedding:
            cells = cells._replace(
                embedded=embed_columns(self.embedding, chunk, list(map(sources.get, self.texts)), options)
            )
        return cells, columns

    def _with_gain(self, cells: Cells) -> "TableEncoder":
        """A column that has not varied yet is expected to."""
        numbers, flags = self.code(cells)
        rows = slice(None, None, math.ceil(len(numbers) / 1000))
        variance = float(self.expand(Coded(numbers[rows], flags[rows])).var(0, correction=0).sum())
        return replace(self, gain=min(1, math.sqrt(TOTAL_VARIANCE / max(variance, 0.2 * len(self.columns)))))


def _new_words(column: Column, words: Words, known: dict[str, int], met_once: set[int]) -> Iterator[tuple[int, str]]:
    """The words that need an input, each with its first row. `known` and `met_once` gain those that need none."""
    codes, rows, counts = np.unique(words.codes, return_index=True, return_counts=True)
    if column.kind != "numbers" and not known and len(codes) == 1 and codes[0] >= 0:
        known[words.vocabulary[codes[0]]] = NO_INPUT
    found = (
        (words.vocabulary[code], row, count) for code, row, count in zip(codes, rows, counts, strict=True) if code >= 0
    )
    new = sorted(each for each in found if each[0] not in known)
    crowded = column.on_trial or len(known) + len(new) > RARE_AFTER
    for word, row, count in new:
        checksum = zlib.crc32(word.encode())
        if count > 1 or word == BLANK or not crowded or checksum in met_once:
            met_once.discard(checksum)
            yield int(row), word
        elif len(met_once) < REMEMBERED:
            met_once.add(checksum)
