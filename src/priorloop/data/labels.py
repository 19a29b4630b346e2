"""Turning labels into class numbers that stay fixed as files arrive."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from priorloop.errors import PriorloopError

MAX_CLASSES = 2000
UNKNOWN = -1
"""A test label that no training file has. It counts as an error."""
MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"])


def _loosely(label: str) -> str:
    """What is left of a label after spreadsheets and typists: Cat is cat, and 1.0 is 1."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label.casefold())


def _natural_order(label: str) -> tuple[int, str]:
    return len(label) if label.isdecimal() else 2**31, _loosely(label)


class Classes:
    """The classes in order of arrival, so that old classes keep their outputs."""

    def __init__(self, known: Sequence[str], exact: bool) -> None:
        self.names = list(known)
        self._key = str if exact else _loosely

    def reserve_numbers(self, labels: Sequence[str]) -> None:
        """While all classes are 0, 1, 2..., make each its own number, whichever come first."""
        distinct = set(labels)
        numbered = self.names == list(map(str, range(len(self.names))))
        if numbered and all(re.fullmatch(r"0|[1-9][0-9]{0,3}", label) for label in distinct):
            self.names += map(str, range(len(self.names), max(map(int, distinct)) + 1))

    def learn(self, source: object, labels: Sequence[str]) -> NDArray[np.int64]:
        """Number a training file's labels, adding its new classes."""
        spellings: dict[str, str] = {}
        numbers = self._numbers(labels)
        for label in sorted((label for label in numbers if numbers[label] == UNKNOWN), key=_natural_order):
            if self._key is _loosely and label in MISSING:
                raise PriorloopError(
                    f"{source}, example {labels.index(label) + 1}: the label {label!r} looks like a missing value. "
                    "Remove such rows, or keep the class with data.exact_labels=true."
                )
            if (other := spellings.setdefault(self._key(label), label)) != label:
                raise PriorloopError(
                    f"{source}: the labels {other!r} and {label!r} may be one class. "
                    "Spell them alike, or keep them apart with data.exact_labels=true."
                )
            self.names.append(label)
        if len(self.names) > MAX_CLASSES:
            raise PriorloopError(
                f"{source}: {len(self.names):,} classes are past the limit of {MAX_CLASSES:,}. "
                "Check that data.label names the right column."
            )
        return self.look_up(source, labels)

    def look_up(self, source: object, labels: Sequence[str]) -> NDArray[np.int64]:
        numbers = self._numbers(labels)
        if set(numbers.values()) == {UNKNOWN}:
            raise PriorloopError(f"{source}: none of its labels, such as {labels[0]!r}, is in the training data.")
        return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))

    def _numbers(self, labels: Sequence[str]) -> dict[str, int]:
        exact = {name: number for number, name in enumerate(self.names)}
        loose = {self._key(name): number for name, number in exact.items()}
        return {label: exact.get(label, loose.get(self._key(label), UNKNOWN)) for label in dict.fromkeys(labels)}
