"""Numbers as people and spreadsheets spell them: 1,045.25, 1.045,25, (30), $5, $1.2M, 12%, 7 kg and 1:30:00."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from priorloop.data.encoders.arrow import floats, groups
from priorloop.errors import PriorloopError

ENOUGH_GROUPED = 10
"""So many numbers that all end in three digits, among whole ones, are thousands. Fewer could be chance."""
_CURRENCY = r"(?:us|r)?[$€£¥₩₹]|usd|eur|gbp|krw|jpy|chf|cad|aud|inr|cny|brl"
_AMOUNT = rf"^([-(]?(?:{_CURRENCY}) ?-?[\d.,]+) ?"
_RESPELLINGS = {
    "−": "-",
    "’": "'",
    rf"^({_CURRENCY}) *[-–]$": r"\1 0",  # an accountant's zero
    rf"^[-–] *({_CURRENCY})$": r"0 \1",
    **{rf"{_AMOUNT}(?:{scale})(\)?)$": rf"\1e{power}\2" for scale, power in {"k": 3, "m": 6, "bn?": 9}.items()},
}
_PARTS = (
    rf"^(?P<minus>[-(]?)\+?(?P<before>{_CURRENCY}|) ?(?P<sign>-?)"
    r"(?P<digits>\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?|\d[\d.,]*|[.,]\d+)(?P<exponent>(?:e[-+]?\d+)?)(?P<closing>-?)"
    r"(?P<after> [\pL\p{Sc}%°][\pL\d/°]*|[\p{Sc}%°\p{Hangul}][\pL/]*|\pL[\pL/]+|)\)?$"
)
_CLOCK = r"^(?:(?P<days>\d+) days?,? )?(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?$"
# By decimal mark: what is a number under it, and what would also be one if the mark grouped thousands.
_VALID = {".": r"^(\d*|[1-9]\d{0,2}(,\d\d\d?)*,\d{3})(\.\d*)?$", ",": r"^(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?$"}
_GROUPING = {".": ",", ",": "."}


@dataclass(frozen=True)
class Spelt:
    """A text column's numbers under either decimal mark. Other cells are NaN."""

    readings: dict[str, NDArray[np.float64]]
    unit: str = ""

    @classmethod
    def of(cls, texts: pa.Array) -> "Spelt":
        with contextlib.suppress(pa.ArrowInvalid):
            plain = floats(texts)
            dotted = texts.filter(pc.match_substring(texts, "."))[:200]
            if not len(dotted) or not np.asarray(pc.match_substring_regex(dotted, r"^[-+]?[1-9]\d{0,2}\.\d{3}$")).all():
                # The usual case, which needs no second reading.
                return cls({".": plain, ",": np.where(np.floor(plain) == plain, plain, np.nan)})
        distinct = texts.dictionary_encode()
        rows, spelling = distinct.indices.to_numpy(), pc.utf8_lower(pc.utf8_normalize(distinct.dictionary, "NFKC"))
        for pattern, plainer in _RESPELLINGS.items():
            spelling = pc.replace_substring_regex(spelling, pattern, plainer)
        part = groups(spelling, _PARTS)
        digits = pc.replace_substring_regex(part["digits"], "[ ']", "")
        units = pc.replace_substring_regex(
            pc.binary_join_element_wise(part["before"], part["after"], ""), r" |\Bs$", ""
        )
        usable, unit = _usual_unit(units, np.asarray(pc.not_equal(digits, "")), rows)
        negative = np.asarray(
            pc.not_equal(pc.binary_join_element_wise(part["minus"], part["sign"], part["closing"], ""), "")
        )
        readings, seconds = {}, _seconds(spelling)
        for mark, grouping in _GROUPING.items():
            valid = usable & np.asarray(pc.match_substring_regex(digits, _VALID[mark]))
            plain = pc.replace_substring(pc.replace_substring(digits, grouping, ""), mark, ".")
            values = floats(pc.if_else(valid, pc.binary_join_element_wise(plain, part["exponent"], ""), None))
            values = np.where(negative, -values, values) / (100 if unit == "%" else 1)
            readings[mark] = np.where(np.isnan(values), seconds, values)[rows]
        return cls(readings, unit)

    @property
    def proven_marks(self) -> set[str]:
        """Each mark under which some cell is a number, and under the other is not."""
        point, comma = (np.isnan(self.readings[mark]) for mark in ".,")
        return {mark for mark, only in {".": comma & ~point, ",": point & ~comma}.items() if only.any()}

    def read(
        self, usual_mark: str | None, ceiling: float | None, whole: bool, cell: Callable[[int], str]
    ) -> NDArray[np.float64]:
        """The mark is the column's own, or else the file's `usual_mark`.

        Failing both, what was learnt of the column decides: its `ceiling`, and whether its numbers were all `whole`.
        """
        point, comma = self.readings["."], self.readings[","]
        if proven := self.proven_marks:  # where both are, the rarer spelling is left as text, and refused as such
            return self.readings[min(proven, key=lambda mark: (np.isnan(self.readings[mark]).sum(), mark == ","))]
        doubtful = np.flatnonzero((point != comma) & ~np.isnan(point))
        if not len(doubtful) or usual_mark:
            return self.readings[usual_mark or "."]
        thousands = np.where(np.abs(point) > np.abs(comma), point, comma)
        fractions = np.where(np.abs(point) > np.abs(comma), comma, point)
        if ceiling is not None and ((too_large := np.median(np.abs(thousands[doubtful])) > ceiling) or whole):
            return fractions if too_large else thousands
        if not ((point == comma) & (np.abs(point) >= 100)).any():
            return point
        if len(doubtful) >= ENOUGH_GROUPED:
            return thousands
        row = doubtful[0]
        raise PriorloopError(
            f"{cell(row)} may be {thousands[row]:.0f} or {fractions[row]:g}. "
            "Name the decimal mark, with data.decimal=point or data.decimal=comma."
        )


def _usual_unit(units: pa.Array, numeric: NDArray[np.bool_], rows: NDArray[Any]) -> tuple[NDArray[np.bool_], str]:
    """Which texts are numbers, bare or in the column's unit, and that unit: money, or one that most numbers have."""
    counts = Counter(units.take(rows[numeric[rows]]).to_pylist())
    bare = counts.pop("", 0)
    unit, count = max(counts.items(), key=lambda each: each[1], default=("", 0))
    unit = unit if count >= bare or re.fullmatch(_CURRENCY, unit) else ""
    return numeric & np.asarray(pc.is_in(units, pa.array(["", unit]))), unit


def _seconds(texts: pa.Array) -> NDArray[np.float64]:
    """Durations, and times of day without a date."""
    days, hours, minutes, seconds = (floats(each) for each in groups(texts, _CLOCK).values())
    return np.asarray(((24 * np.nan_to_num(days) + hours) * 60 + minutes) * 60 + np.nan_to_num(seconds))
