"""A table's cells once they are understood: numbers, and words for its categories, gaps and dates."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorloop.data.pretrained import Embedded
from priorloop.data.readers import Chunk
from priorloop.errors import PriorloopError

MAX_MAGNITUDE = np.float64(1e100)
BLANK = ""
_MISSING = re.compile(
    r"[-?.–—]*|n[./]?a\.?|<na>|nan|nat|null|none|missing|unknown|tbd|\\n|#(n/a|div/0!|\w+[!?])|0000-00-00[ 0:]*"
    r"|(do not|don.?t) know|prefer not to (say|answer)|no answer|not (applicable|available|specified|sure)|refused"
)
TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["blank", "numbers", "categories", "dates", "text", "ignored"] = "blank"
    day_first: bool | None = None
    """As the last file that showed it had its dates."""
    whole: bool = True
    """Whether no number so far has had a fraction."""
    unit: str = ""
    on_trial: bool = False
    """Whether it looked like ids in too few rows to be sure. Only its values that come again get inputs."""


class Words(NamedTuple):
    codes: NDArray[np.int32]
    """Each row's place in the vocabulary, or −1."""
    vocabulary: Sequence[str]

    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes + 1, minlength=len(self.vocabulary) + 1)[1:]


class Cells(NamedTuple):
    numbers: NDArray[Any]
    """(rows, columns), and NaN where a cell is no number."""
    words: dict[tuple[int, str], Words]
    """By column, and by cycle for a date's."""
    embedded: Embedded | None = None
    """What a pretrained model makes of the texts or the picture."""

    def part(self, rows: slice) -> "Cells":
        words = {key: Words(codes[rows], names) for key, (codes, names) in self.words.items()}
        return Cells(self.numbers[rows], words, self.embedded and Embedded(*(each[rows] for each in self.embedded)))  # type: ignore[arg-type]


def word_key(text: str) -> str:
    """What is left of a category after spreadsheets and typists. A missing value is BLANK."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).strip('"\0')
    if _MISSING.fullmatch(key):
        return BLANK
    key = re.sub(r"^0*(\d+?)([.,]0+)?$", r"\1", key.removesuffix("."))
    return TRUTH.get(key, key)


def refuse_infinite(chunk: Chunk, numbers: NDArray[Any], names: Sequence[str]) -> None:
    if max(-np.fmin.reduce(numbers, None, initial=0), np.fmax.reduce(numbers, None, initial=0)) >= MAX_MAGNITUDE:
        row, column = np.argwhere(np.abs(numbers) >= MAX_MAGNITUDE)[0]
        raise PriorloopError(
            f"{chunk.place(row, names[column])}: {numbers[row, column]} is infinite or too large. Correct it."
        )


def array_cells(chunk: Chunk, numbers: NDArray[Any], names: Sequence[str]) -> Cells:
    if numbers.dtype.kind != "f" or np.abs(numbers).max(initial=0) < MAX_MAGNITUDE:
        return Cells(numbers, {})
    refuse_infinite(chunk, numbers, names)
    blank = np.isnan(numbers)
    gaps = np.flatnonzero(blank.any(0)).tolist()
    return Cells(numbers, {(index, ""): Words(blank[:, index].astype(np.int32) - 1, [BLANK]) for index in gaps})
