"""Turning labels into class numbers that stay fixed as files arrive."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorloop.data.encoders.cells import TRUTH
from priorloop.data.readers import Chunk, Options
from priorloop.data.readers.chunk import label_text
from priorloop.errors import PriorloopError, some_of

MAX_CLASSES = 2000
UNKNOWN = -1
"""A test label that no training file has. It counts as an error."""
MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?"])
MANY_NUMBERS = 20


def _loosely(label: str) -> str:
    """What is left of a label after spreadsheets and typists: Big_Cat. is big cat, and 01 and 1.0 are 1."""
    key = unicodedata.normalize("NFKC", label).casefold().strip('"\0').replace("−", "-")
    key = re.sub(r"(?<=[^\W\d])[-_\s]+(?=[^\W\d])|\s+", " ", re.sub(r"(?<=[^.])\.$", "", key))
    return re.sub(r"^\+?(-?)0*(\d+?)([.,]0+)?$", r"\1\2", key)


def _natural_order(label: str) -> tuple[int, str]:
    return len(label) if label.isdecimal() else 2**31, _loosely(label)


class Classes:
    """The classes in order of arrival, so that old classes keep their outputs."""

    def __init__(self, known: Sequence[str], options: Options) -> None:
        self.names, self._exact = list(known), options.exact_labels
        self._renamed = {self._key(label_text(new)): label_text(old) for new, old in options.rename.items()}
        for name, number in self.numbers(self._renamed.values(), renamed=False).items() if known else ():
            if number == UNKNOWN:
                raise PriorloopError(f"data.rename: the model has no class {name!r}, only: {some_of(known, 10)}.")
        self.respelt: dict[str, str] = {}
        """The other spellings that were met, with their classes."""

    def reserve_numbers(self, labels: Sequence[str]) -> None:
        """While all classes are 0, 1, 2..., make each its own number, whichever come first."""
        distinct = set(labels)
        numbered = self.names == list(map(str, range(len(self.names))))
        if numbered and all(re.fullmatch(r"0|[1-9][0-9]{0,3}", label) for label in distinct):
            self.names += map(str, range(len(self.names), max(map(int, distinct)) + 1))

    def learn(self, chunk: Chunk) -> NDArray[np.int64]:
        """Number a training file's labels, adding its new classes. Each takes its commonest spelling."""
        assert chunk.labels is not None
        counts, spellings = Counter(chunk.labels), dict[str, str]()
        numbers = self.numbers(counts)
        for label in (label for label, _ in counts.most_common() if numbers[label] == UNKNOWN):
            if not self._exact and label in MISSING:
                raise PriorloopError(
                    f"{chunk.place(chunk.labels.index(label))}: the label {label!r} looks like a missing value. "
                    "Remove such rows, or keep the class with data.exact_labels=true."
                )
            name = self._renamed.get(self._key(label), label)
            if (other := spellings.setdefault(self._key(name), name)) != name and len(name) == len(other) == 1:
                raise PriorloopError(
                    f"{chunk.source}: the labels {other!r} and {name!r} may be one class. "
                    "Spell them alike, or keep them apart with data.exact_labels=true."
                )
        if not self._exact and _continuous(list(spellings), len(chunk)):
            raise PriorloopError(
                f"{chunk.source}: the label takes {len(spellings):,} values ({some_of(spellings, 3)}), so it is a "
                "quantity and no class. Check data.label, put it into ranges, or confirm with data.exact_labels=true."
            )
        self.names += sorted(spellings.values(), key=_natural_order)
        if len(self.names) > MAX_CLASSES:
            raise PriorloopError(
                f"{chunk.source}: {len(self.names):,} classes are past the limit of {MAX_CLASSES:,}. "
                "Check that data.label names the right column."
            )
        return self.look_up(chunk)

    def look_up(self, chunk: Chunk) -> NDArray[np.int64]:
        assert chunk.labels is not None
        numbers = self.numbers(chunk.labels)
        self.respelt |= {
            label: self.names[number]
            for label, number in numbers.items()
            if number >= 0 and self.names[number] != label
        }
        return np.fromiter(map(numbers.__getitem__, chunk.labels), np.int64, len(chunk))

    def _key(self, label: str) -> str:
        return label if self._exact else _loosely(label)

    def numbers(self, labels: Iterable[str], renamed: bool = True) -> dict[str, int]:
        exact = {name: number for number, name in enumerate(self.names)}
        loose = {self._key(name): number for name, number in exact.items()}
        truths = {TRUTH.get(key, key): number for key, number in loose.items()}
        if not self._exact and truths.keys() == {"0", "1"}:
            loose = truths | {word: truths[digit] for word, digit in TRUTH.items()} | loose
        names = {
            label: self._renamed.get(self._key(label), label) if renamed else label for label in dict.fromkeys(labels)
        }
        return {label: exact.get(name, loose.get(self._key(name), UNKNOWN)) for label, name in names.items()}


def _continuous(labels: Sequence[str], rows: int) -> bool:
    """Many numbers are a quantity if some are fractions, or if they are scattered and seldom repeat."""
    if len(labels) <= MANY_NUMBERS or not all(re.fullmatch(r"-?[\d.,]*\d(e[-+]?\d+)?", label) for label in labels):
        return False
    if not all(re.fullmatch(r"-?\d+", label) for label in labels):
        return True
    return 3 * len(labels) > rows and np.ptp(list(map(float, labels))) >= len(labels) + 1


def log_weights(
    weights: str | Mapping[Any, float] | None, classes: Sequence[str], counts: Sequence[int], strict: bool = True
) -> list[float]:
    """What to add to each class's logit. In the limit of much data, that equals training with weighted rows.

    Unless `strict`, a weight may be for a class that has yet to come.
    """
    if weights == "balanced":
        if not any(counts):
            raise PriorloopError("class_weight=balanced: this model has no counts of its classes. Give the weights.")
        return [-math.log(max(1, count)) for count in [*counts, *[0] * len(classes)][: len(classes)]]
    offsets, given = [0.0] * len(classes), {label_text(label): weight for label, weight in dict(weights or {}).items()}  # type: ignore[arg-type]
    for label, number in Classes(classes, Options()).numbers(given).items():
        if number != UNKNOWN:
            offsets[number] = math.log(given[label])
        elif strict:
            raise PriorloopError(f"class_weight: there is no class {label!r} among: {some_of(classes)}.")
    return offsets
