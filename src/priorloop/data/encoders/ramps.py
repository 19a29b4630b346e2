"""A column of numbers as a few ramps, each flat below its floor and above its ceiling (Gorishniy et al. 2022).

One ramp spans the column's usual values, and goes on as far again on each side. Narrow ones lie between its
quantiles, which lets a network bend where the data is dense. Later values beyond all these get further rungs,
each reaching three times as far. No ramp ever changes, so neither does what a model has learnt from it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NARROW_HEIGHT = 0.9
RUNG_RATIO, MOST_RUNGS = 3, 7
WILD_SPREADS = 10
"""Values this many interquartile ranges beyond the quartiles do not set a column's span."""
SAMPLE_ROWS = 20_000
"""Quantiles come from at most this many rows."""


class Ramp(NamedTuple):
    """(clip(x, floor, ceiling) − zero)·slope, and 0 for a missing value."""

    floor: float
    ceiling: float
    zero: float
    slope: float


class Need(NamedTuple):
    """A ramp that a file calls for, with the first row that does."""

    row: int
    column: int
    ramp: Ramp


@dataclass(frozen=True)
class Ramps:
    """All of a table's ramps. A column's first is its wide one."""

    shapes: NDArray[np.float64] = field(default_factory=lambda: np.empty((4, 0)))
    """A row for each of a `Ramp`'s fields."""
    places: NDArray[np.int64] = field(default_factory=lambda: np.empty((2, 0), np.int64))
    """Each one's column, and its input."""
    constants: dict[int, float] = field(default_factory=dict)
    """The value of each column that has not varied yet."""

    @cached_property
    def wide(self) -> dict[int, Ramp]:
        columns, first = np.unique(self.places[0], return_index=True)
        return dict(zip(columns.tolist(), map(Ramp._make, self.shapes.T[first].tolist()), strict=True))

    def heights(self, numbers: NDArray[Any]) -> NDArray[np.float64]:
        floor, ceiling, zero, slope = self.shapes
        heights: NDArray[np.float64] = np.maximum(numbers.take(self.places[0], 1), floor)
        np.minimum(heights, ceiling, out=heights)
        heights -= zero
        heights *= slope
        heights[np.isnan(heights)] = 0
        return heights

    def covered(self, columns: int) -> NDArray[np.float64]:
        """(2, columns): the lowest and highest value that calls for no further ramp."""
        ends = np.repeat([[np.inf], [-np.inf]], columns, 1)
        np.minimum.at(ends[0], self.places[0], self.shapes[0])
        np.maximum.at(ends[1], self.places[0], self.shapes[1])
        for column, wide in self.wide.items():  # nothing lies beyond the last rung
            last = (wide.ceiling - wide.floor) / 2 * RUNG_RATIO ** (MOST_RUNGS - 0.5)
            ends[:, column] = np.where(np.abs(ends[:, column] - wide.zero) > last, [-np.inf, np.inf], ends[:, column])
        ends[:, list(self.constants)] = list(self.constants.values())
        return ends

    def needs(
        self, numbers: NDArray[Any], bins: int, height: float, grows: bool, leading: int | None
    ) -> tuple[list[Need], dict[int, float]]:
        """The ramps that a file calls for, and the columns that are still constant after it.

        With `leading`, so many values set a new column's scale, or only the first that leaves a constant.
        """
        covered, constants, needs = self.covered(numbers.shape[1]), dict(self.constants), []
        lowest, highest = (extreme.reduce(numbers, 0).astype(float) for extreme in (np.fmin, np.fmax))
        for column in np.flatnonzero((lowest < covered[0]) | (highest > covered[1])).tolist():
            values, (low, high) = numbers[:, column].astype(float), covered[:, column]
            constant, wide = constants.pop(column, None), self.wide.get(column)
            if wide is None and constant is None and (value := lowest[column]) == highest[column]:
                if grows:
                    constants[column] = float(value)
                else:  # it will get no other ramp, so this one takes a cautious unit
                    unit = max(1, abs(value))
                    needs.append(Need(0, column, Ramp(value - 3 * unit, value + 3 * unit, value, 1 / unit)))
                continue
            if wide is None:
                row = 0 if constant is None else int(np.argmax(np.abs(values - constant) > 0))
                known = values[~np.isnan(values)][:leading]
                if leading and constant is not None and (values == constant).any():
                    known = values[row : row + 1]
                elif constant is None and known.min() == known.max():
                    known = values[~np.isnan(values)]
                wide, *narrow = _first_ramps(known, bins, height, constant)
                needs += [Need(row, column, ramp) for ramp in (wide, *narrow)]
                low, high = wide.floor, wide.ceiling
            needs += [Need(row, column, ramp) for row, ramp in _rungs(wide, low, high, values) if grows]
        return needs, constants

    def plus(self, added: Sequence[tuple[Need, int]], constants: dict[int, float]) -> "Ramps":
        """With each needed ramp at its input."""
        shapes = np.array([need.ramp for need, _ in added]).reshape(-1, 4).T
        places = np.array([(need.column, place) for need, place in added], np.int64).reshape(-1, 2).T
        return Ramps(np.hstack([self.shapes, shapes]), np.hstack([self.places, places]), constants)


def _first_ramps(values: NDArray[np.float64], bins: int, height: float, constant: float | None) -> list[Ramp]:
    """The wide ramp, then the narrow ones. They are centred, or else 0 at the column's earlier `constant`."""
    ordered = np.sort(values[:: math.ceil(len(values) / SAMPLE_ROWS)])
    outer = max(len(ordered) // 100, int(len(ordered) >= 10))
    low, high = ordered[outer], ordered[-1 - outer]
    if low == high:  # it is rarely set, or has only now left its constant
        low, high = (
            values.min(initial=low if constant is None else constant),
            values.max(initial=low if constant is None else constant),
        )
    distinct, counts = np.unique(ordered.clip(low, high), return_counts=True)
    # By the root of its count, a value that most rows share leaves knots for the others.
    mass = np.sqrt(counts).cumsum()
    knots = np.unique(distinct[np.searchsorted(mass, np.linspace(0, mass[-1], bins + 1)).clip(max=len(mass) - 1)])
    # A rare class often lives in a tail, beyond the outermost of these.
    tails = [
        ordered[place] for cut in (len(ordered) // 30, len(ordered) // 300) if cut > 3 for place in (cut, -1 - cut)
    ]
    knots = np.union1d(knots, tails) if len(knots) > bins >= 8 else knots
    lower, upper = ordered[len(ordered) // 4], ordered[3 * len(ordered) // 4]
    if upper > lower:
        low, high = max(low, lower - WILD_SPREADS * (upper - lower)), min(high, upper + WILD_SPREADS * (upper - lower))
    span = high - low
    shapes = [(low - span, high + span, (height if len(distinct) > 2 else 1) / span)]
    if len(knots) > 2:
        shapes += [(start, stop, NARROW_HEIGHT / (stop - start)) for start, stop in itertools.pairwise(knots)]
    earlier = ordered if constant is None else np.array([constant])
    return [Ramp(floor, ceiling, earlier.clip(floor, ceiling).mean(), slope) for floor, ceiling, slope in shapes]


def _rungs(wide: Ramp, low: float, high: float, values: NDArray[np.float64]) -> Iterator[tuple[int, Ramp]]:
    """The rungs that `values` reach below `low` or above `high`, each with the first row that does."""
    middle, reach = (wide.floor + wide.ceiling) / 2, (wide.ceiling - wide.floor) / 2
    for side in (-1, 1):
        for rung in range(MOST_RUNGS):
            near, far = (middle + side * reach * RUNG_RATIO**each for each in (rung, rung + 1))
            if not (beyond := side * values > side * near).any():
                break
            if not low < (near + far) / 2 < high:
                yield int(beyond.argmax()), Ramp(min(near, far), max(near, far), near, 1 / (far - near))
