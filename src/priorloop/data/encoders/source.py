"""One column of one chunk, and what kind it is. The first file that fills a column decides that."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from priorloop.data.encoders import dates
from priorloop.data.encoders.cells import BLANK, Words, word_key
from priorloop.data.encoders.numbers import Spelt
from priorloop.data.readers import Chunk
from priorloop.data.readers.picture import PICTURE_NAME
from priorloop.errors import PriorloopError

MOSTLY = 0.7
"""A column is of numbers, or of dates, when this share of its filled cells is."""
ENOUGH_TO_JUDGE = 20
"""With fewer rows, distinct values do not show that a column identifies them."""
CODE_REPEATS = 3
"""Text among numbers, such as "<5", is a category once it occurs this often. Before that it is likelier a slip."""
_ID_NAME = re.compile(
    r"(^|[\W_])(?i:id|uuid|zip\d?|postal|postcode|code|sku|phone)$|^(?i:id)_|[a-z](Id|ID|Code)$|(?i:zipcode)$|번호$"
)
"""Whole numbers under such a name are no quantities."""
_SERIAL_NAME = re.compile(r"(?i)(^|[\W_])(index|key|no|nr|num|number)\.?$|[a-z](?-i:No|Number)$|^#$")
_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)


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
    def filled(self) -> NDArray[np.bool_]:
        return np.asarray(pc.not_equal(self.texts, ""))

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
        counts = dict(zip(others.vocabulary, others.counts(), strict=True))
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

    def names_pictures(self) -> bool:
        return not self.typed and all(map(PICTURE_NAME.search, self.texts[:20].to_pylist()))

    def why_no_feature(self, kind: str) -> str | None:
        rows = len(self._array)
        if kind == "categories":
            filled = self.texts.filter(self.filled)
            distinct = pc.count_distinct(filled).as_py()
            enough = 2 if _ID_NAME.search(self.name) else ENOUGH_TO_JUDGE
            return "ids, names or rare text" if len(filled) >= enough and distinct >= 0.9 * len(filled) else None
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
