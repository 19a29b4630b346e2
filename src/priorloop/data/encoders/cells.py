"""What a table's cells mean: numbers, categories or dates. The first file that fills a column decides its kind."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from priorloop.data.encoders import dates
from priorloop.data.encoders.numbers import Spelt
from priorloop.data.encoders.ramps import Ramp
from priorloop.data.readers import Chunk, Options
from priorloop.errors import PriorloopError

MAX_MAGNITUDE = 1e100
MOSTLY = 0.7
"""A column is of numbers, or of dates, when this share of its filled cells is."""
ENOUGH_TO_JUDGE = 20
"""With fewer rows, distinct values do not show that a column identifies them."""
CODE_REPEATS = 3
"""Text among numbers, such as "<5", is a category once it occurs this often. Before that it is likelier a slip."""
BLANK = ""
_MISSING = re.compile(
    r"[-?.–—]*|n[./]?a\.?|<na>|nan|nat|null|none|missing|unknown|tbd|\\n|#(n/a|div/0!|\w+[!?])|0000-00-00[ 0:]*"
    r"|(do not|don.?t) know|prefer not to (say|answer)|no answer|not (applicable|available|specified|sure)|refused"
)
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_SHORT_TRUTH = {"1": 1.0, "y": 1.0, "t": 1.0, "0": 0.0, "n": 0.0, "f": 0.0}
_ID_NAME = re.compile(
    r"(^|[\W_])(?i:id|uuid|zip\d?|postal|postcode|code|sku|phone)$|^(?i:id)_|[a-z](Id|ID|Code)$|(?i:zipcode)$|번호$"
)
"""Whole numbers under such a name are no quantities."""
_SERIAL_NAME = re.compile(r"(?i)(^|[\W_])(index|key|no|nr|num|number)\.?$|[a-z](?-i:No|Number)$|^#$")
_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["blank", "numbers", "categories", "dates", "ignored"] = "blank"
    day_first: bool | None = None
    """As the last file that showed it had its dates."""
    whole: bool = True
    """Whether no number so far has had a fraction."""
    unit: str = ""


class Words(NamedTuple):
    codes: NDArray[np.int32]
    """Each row's place in the vocabulary, or −1."""
    vocabulary: Sequence[str]


class Cells(NamedTuple):
    numbers: NDArray[Any]
    """(rows, columns), and NaN where a cell is no number."""
    words: dict[tuple[int, str], Words]
    """By column, and by cycle for a date's."""

    def part(self, rows: slice) -> "Cells":
        return Cells(self.numbers[rows], {key: Words(codes[rows], names) for key, (codes, names) in self.words.items()})


class Learnt(NamedTuple):
    """What helps to read a column that a model knows."""

    wide_ramp: Ramp | None
    words: Collection[str]


def word_key(text: str) -> str:
    """What is left of a category after spreadsheets and typists. A missing value is BLANK."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).strip('"\0')
    if _MISSING.fullmatch(key):
        return BLANK
    key = re.sub(r"^0*(\d+?)([.,]0+)?$", r"\1", key.removesuffix("."))
    return _TRUTH.get(key, key)


def array_cells(chunk: Chunk, numbers: NDArray[Any], names: Sequence[str]) -> Cells:
    if numbers.dtype.kind != "f" or float(np.abs(numbers).max(initial=0)) < MAX_MAGNITUDE:
        return Cells(numbers, {})
    for row, column in np.argwhere(np.abs(numbers) >= np.float64(MAX_MAGNITUDE))[:1]:
        raise PriorloopError(
            f"{chunk.place(row, names[column])}: {numbers[row, column]} is infinite or too large. Correct it."
        )
    blank = np.isnan(numbers)
    gaps = np.flatnonzero(blank.any(0)).tolist()
    return Cells(numbers, {(index, ""): Words(blank[:, index].astype(np.int32) - 1, [BLANK]) for index in gaps})


class Source:
    """One column of one chunk. Each way of reading it is worked out only if it is asked for."""

    def __init__(self, chunk: Chunk, name: str, values: pa.ChunkedArray) -> None:
        self.chunk, self.name, array = chunk, name, values.combine_chunks()
        self._array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        self._categorical = pa.types.is_dictionary(array.type)
        self.typed = any(test(self._array.type) for test in _NUMERIC)

    def cell(self, row: int) -> str:
        return f"{self.chunk.place(row, self.name)}: {self.texts[row].as_py()[:40]!r}"

    @cached_property
    def texts(self) -> pa.Array:
        try:
            return pc.utf8_trim_whitespace(self._array.cast(pa.string()).fill_null(""))
        except pa.ArrowException:
            raise PriorloopError(
                f"{self.chunk.source}, column {self.name!r}: it holds {self._array.type}, and no single values. "
                "Split it into columns, or leave it out with data.ignore=."
            ) from None

    @cached_property
    def spelt(self) -> Spelt:
        if not self.typed:
            return Spelt.of(self.texts)
        array = self._array
        if pa.types.is_duration(array.type):
            array = pc.divide(array, pa.scalar(1, pa.duration("s")))
        return Spelt(dict.fromkeys(".,", array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)))

    @cached_property
    def written(self) -> dates.Written:
        return dates.Written.of(self.texts)

    def words(self, among: NDArray[np.bool_] | None = None) -> Words:
        codes = np.full(len(self._array), -1, np.int32)
        if among is not None and not among.any():
            return Words(codes, [])
        distinct = (self.texts if among is None else self.texts.filter(among)).dictionary_encode()
        places: dict[str, int] = {}
        joined = [places.setdefault(word_key(text), len(places)) for text in distinct.dictionary.to_pylist()]
        codes[slice(None) if among is None else among] = np.array(joined, np.int32)[distinct.indices.to_numpy()]
        return Words(codes, list(places))

    def kind(self) -> Any:
        """Judged on an even sample, so that a million ids are not each tried as a date."""
        if len(self._array) > 2000:
            rows = pa.chunked_array([self._array.take(np.linspace(0, len(self._array) - 1, 2000, dtype=int))])
            if (kind := Source(self.chunk, self.name, rows).kind()) != "blank":
                return kind
        numbers = np.fmax(*self.spelt.readings.values())
        others = self.words(np.isnan(numbers))
        numbers = numbers[~np.isnan(numbers)]
        counts = dict(zip(others.vocabulary, np.bincount(others.codes + 1)[1:], strict=True))
        if not (filled := len(numbers) + sum(counts.values()) - counts.get(BLANK, 0)):
            return "blank"
        if filled < CODE_REPEATS and len(self._array) >= ENOUGH_TO_JUDGE:
            return "blank"
        if len(numbers) >= MOSTLY * filled and len(counts) <= max(10, filled / 20) and not self._categorical:
            if self.chunk.named and dates.are_times(self.name, numbers):
                return "dates"
            is_code = self.chunk.named and _ID_NAME.search(self.name) and (numbers % 1 == 0).all()
            return "categories" if is_code else "numbers"
        return "dates" if self.written.understood.sum() >= MOSTLY * filled else "categories"

    def why_no_feature(self, kind: str) -> str | None:
        rows = len(self._array)
        if kind == "categories":
            filled = self.texts.filter(pc.not_equal(self.texts, ""))
            distinct = pc.count_distinct(filled).as_py()
            enough = 2 if _ID_NAME.search(self.name) else ENOUGH_TO_JUDGE
            return "ids or free text" if len(filled) >= enough and distinct >= 0.9 * len(filled) else None
        if kind == "numbers" and rows >= ENOUGH_TO_JUDGE and self.chunk.named:
            numbers = self.spelt.readings["."]
            counting = np.nanmax(numbers, initial=0) - np.nanmin(numbers, initial=np.inf) < 1.2 * rows
            ascending = (steps := np.diff(numbers)).min() > 0 and np.median(steps) <= 2
            if (
                (ascending or counting or _SERIAL_NAME.search(self.name))
                and (numbers % 1 == 0).all()
                and len(np.unique(numbers)) == rows
            ):
                return "row numbers"
        return None


def read_cells(
    chunk: Chunk, sources: dict[int, Source], columns: Sequence[Column], learnt: Sequence[Learnt], options: Options
) -> tuple[Cells, list[Column]]:
    """The cells of the columns that have `sources`, and what they show of those columns."""
    numbers, columns = np.full((len(chunk), len(columns)), np.nan, order="F"), list(columns)
    of_kind = {
        kind: {index: source for index, source in sources.items() if columns[index].kind == kind}
        for kind in ("numbers", "dates", "categories", "blank")
    }
    words = {(index, ""): source.words() for index, source in (of_kind["categories"] | of_kind["blank"]).items()}
    marks = set().union(*(source.spelt.proven_marks for source in of_kind["numbers"].values()))
    mark = {"point": ".", "comma": ","}.get(options.decimal or "", marks.pop() if len(marks) == 1 else None)
    for index, source in of_kind["numbers"].items():
        numbers[:, index], others = _numbers(source, mark, columns[index], learnt[index])
        if unit := source.spelt.unit:
            if (earlier := columns[index].unit or unit) != unit:
                raise PriorloopError(
                    f"{chunk.source}, column {source.name!r}: it was in {earlier}, and is now in {unit}. Convert it."
                )
            columns[index] = replace(columns[index], unit=unit)
        if columns[index].whole and (np.floor(numbers[:, index]) < numbers[:, index]).any():
            columns[index] = replace(columns[index], whole=False)
        words |= {(index, ""): others} if others.vocabulary else {}
    orders = {source.written.proven_order for source in of_kind["dates"].values()} - {None}
    order = options.day_first if options.day_first is not None else orders.pop() if len(orders) == 1 else None
    for index, source in of_kind["dates"].items():
        known = (source.written.proven_order, order, columns[index].day_first)
        columns[index] = replace(columns[index], day_first=next((each for each in known if each is not None), None))
        words |= {(index, cycle): each for cycle, each in _dates(source, columns[index], learnt[index]).items()}
    array_cells(chunk, np.fmax(np.abs(numbers), 0), [column.name for column in columns])
    return Cells(numbers, words), columns


def _numbers(source: Source, mark: str | None, column: Column, learnt: Learnt) -> tuple[NDArray[np.float64], Words]:
    ceiling = learnt.wide_ramp and max(-learnt.wide_ramp.floor, learnt.wide_ramp.ceiling)
    numbers = source.spelt.read(mark, ceiling or None, column.whole, source.cell)
    others = source.words(np.isnan(numbers))
    if truths := [_SHORT_TRUTH.get(word, np.nan) for word in others.vocabulary]:
        numbers = np.where(others.codes < 0, numbers, np.array(truths)[others.codes])
        others = others._replace(codes=np.where(np.isnan(numbers), others.codes, -1))
    _refuse_strays(source, others, ~np.isnan(numbers), learnt, "number")
    return numbers, others


def _dates(source: Source, column: Column, learnt: Learnt) -> dict[str, Words]:
    places, understood = source.written.read(column.day_first, source.cell)
    if not understood.any():
        days = dates.days_of(source.spelt.readings["."])
        places, understood = dates.cycles(days, np.floor(24 * (days % 1) + 1e-6) % 24), ~np.isnan(days)
    others = source.words(~understood)
    _refuse_strays(source, others, understood, learnt, "date")
    return {"": others} | {cycle: Words(codes, list(map(str, range(24)))) for cycle, codes in places.items()}


def _refuse_strays(source: Source, others: Words, understood: NDArray[np.bool_], learnt: Learnt, kind: str) -> None:
    """Text that is no known code is a slip where it is rare, and a new spelling of the column where it is the rule."""
    counts = np.bincount(others.codes + 1, minlength=len(others.vocabulary) + 1)[1:]
    new = [code for code, word in enumerate(others.vocabulary) if counts[code] and word and word not in learnt.words]
    respelt = counts[new].sum() > understood.sum()
    for code in (code for code in new if respelt or counts[code] < CODE_REPEATS):
        raise PriorloopError(
            f"{source.cell(int(np.argmax(others.codes == code)))} is not a {kind} like the column's others. "
            "Correct it, leave it blank, or see data.ignore and data.kinds."
        )
