"""Numbers as people and spreadsheets spell them: 1,045.25, 1.045,25, (30), $5, 12% and 7 kg."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from priorloop.errors import PriorloopError

ENOUGH_GROUPED = 10
"""So many numbers that all end in three digits, among whole ones, are thousands. Fewer could be chance."""
_CURRENCY = "$€£¥₩₹"
_PARTS = (
    rf"^(?P<minus>[-(]?)\+?[{_CURRENCY}]? ?(?P<sign>-?)"
    r"(?P<digits>\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?|\d[\d.,]*|[.,]\d+)(?P<exponent>(?:e[-+]?\d+)?)"
    rf"(?P<closing>-?) ?[{_CURRENCY}]?(?P<unit>[\pL%°][\pL\d/°]*|)\)?$"
)
# By decimal mark: what is a number under it, and what would also be one if the mark grouped thousands.
_VALID = {".": r"^(\d*|[1-9]\d{0,2}(,\d\d\d?)*,\d{3})(\.\d*)?$", ",": r"^(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?$"}
_GROUPING = {".": ",", ",": "."}


@dataclass(frozen=True)
class Spelt:
    """A text column's numbers under either decimal mark. Other cells are NaN."""

    readings: dict[str, NDArray[np.float64]]

    @classmethod
    def of(cls, texts: pa.Array) -> "Spelt":
        with contextlib.suppress(pa.ArrowInvalid):
            plain = _as_floats(pc.if_else(pc.equal(texts, ""), None, texts))
            if not pc.any(pc.match_substring_regex(texts[:200], r"^-?[1-9]\d{0,2}\.\d{3}$")).as_py() or (
                pc.any(pc.match_substring_regex(texts[:200], r"\.(\d\d?|\d{4,})$")).as_py()
            ):  # the usual case, which needs no second reading
                return cls({".": plain, ",": np.where(np.floor(plain) == plain, plain, np.nan)})
        distinct = texts.dictionary_encode()
        spelling = pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(distinct.dictionary, "NFKC")), "−", "-")
        parts = pc.extract_regex(pc.replace_substring(spelling, "’", "'"), _PARTS)
        part = {field.name: pc.struct_field(parts, field.name).fill_null("") for field in parts.type}
        digits = pc.replace_substring_regex(part["digits"], "[ ']", "")
        usable, factor = _units(part["unit"], _flags(pc.not_equal(digits, "")))
        negative = _flags(
            pc.not_equal(pc.binary_join_element_wise(part["minus"], part["sign"], part["closing"], ""), "")
        )
        readings = {}
        for mark, grouping in _GROUPING.items():
            valid = usable & _flags(pc.match_substring_regex(digits, _VALID[mark]))
            plain = pc.replace_substring(pc.replace_substring(digits, grouping, ""), mark, ".")
            values = _as_floats(pc.if_else(valid, pc.binary_join_element_wise(plain, part["exponent"], ""), None))
            readings[mark] = (np.where(negative, -values, values) / factor)[distinct.indices.to_numpy()]
        return cls(readings)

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


def _units(units: pa.Array, numeric: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], float]:
    """Which cells are numbers, and their divisor. A unit counts only if every number has that one."""
    found = units.filter(numeric).unique().to_pylist()
    if len(found) == 1:
        return numeric, 100.0 if found == ["%"] else 1.0
    return numeric & _flags(pc.equal(units, "")), 1.0


def _flags(array: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _as_floats(texts: pa.Array) -> NDArray[Any]:
    return np.asarray(texts.cast(pa.float64()).to_numpy(zero_copy_only=False))
