"""What a model has learnt from, in figures that do not grow with the rows. Later files are checked against them."""

import datetime
import zlib
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.data.encoders import Cells
from priorloop.data.readers.chunk import rows_per_chunk

WITNESSES = 8
ENOUGH_VALUES = 10


class Update(NamedTuple):
    source: str
    date: str
    rows: int
    digest: int
    """Of the rows' content, whatever their order and the file's format."""
    witnesses: list[int]
    """The hashes of a few rows, by which a later file is seen to hold these rows again."""

    @classmethod
    def today(cls, source: object, rows: int, hashes: NDArray[np.uint64] | None = None) -> "Update":
        marks = (0, []) if hashes is None else fingerprint(hashes)
        return cls(PurePath(str(source)).name, datetime.date.today().isoformat(), rows, *marks)


@dataclass(frozen=True)
class History:
    updates: list[Update] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    """By class. It may be shorter than the classes."""
    moments: Tensor = field(default_factory=lambda: torch.zeros(0, 3, 0, dtype=torch.float64))
    """(classes, 3, inputs): Σ 1, Σ x and Σ x² over the rows from users' own data."""
    ranges: Tensor = field(default_factory=lambda: torch.zeros(6, 0, dtype=torch.float64))
    """(6, columns): the extremes, over all the files, of `usual_ranges` and then of `liveliness`."""

    def after(self, source: object, labels: NDArray[np.int64], hashes: NDArray[np.uint64] | None = None) -> "History":
        counts = np.bincount(labels, minlength=len(self.counts))
        counts[: len(self.counts)] += np.array(self.counts, int)
        update = Update.today(source, len(labels), hashes)
        return replace(self, updates=[*self.updates, update], counts=counts.tolist())

    def streamed(self, source: object, counts: list[int]) -> "History":
        """With the rows that have brought the classes to `counts`. Those from one source share an entry."""
        if not (rows := sum(counts) - sum(self.counts)):
            return self
        update, earlier = Update.today(source, rows), self.updates
        if earlier and (earlier[-1].source, earlier[-1].digest) == (update.source, 0):
            update, earlier = update._replace(rows=rows + earlier[-1].rows), earlier[:-1]
        return replace(self, updates=[*earlier, update], counts=list(counts))

    def with_ranges(self, new: NDArray[np.float64]) -> "History":
        old = self.ranges.numpy() if self.ranges.numel() else new
        ends = np.where(np.arange(6)[:, None] % 2, np.fmax(old, new), np.fmin(old, new))
        return replace(self, ranges=torch.from_numpy(ends))

    def with_moments(self, new: Tensor) -> "History":
        """New classes and inputs come last, and an input was 0 before it came."""
        total, (classes, _, width) = new.clone(), self.moments.shape
        total[:classes, 1:, :width] += self.moments[:, 1:]
        total[:classes, 0] += self.moments[:, 0, :1].sum(1, keepdim=True)
        return replace(self, moments=total)

    def to_stored(self) -> dict[str, Any]:
        return vars(self) | {"updates": list(map(tuple, self.updates))}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "History":
        return replace(cls(**stored), updates=[Update(*each) for each in stored.get("updates", ())])


def usual_ranges(numbers: NDArray[Any], outer_share: float) -> NDArray[np.float64]:
    """(4, columns): the low and high ends of the values, and of the sizes of those that are not 0."""
    sample = numbers[:: 1 + len(numbers) // 5000].astype(np.float64)
    ends = []
    for values in (sample, np.where(sample == 0, np.nan, np.abs(sample))):
        ordered, count = np.sort(values, 0), (~np.isnan(values)).sum(0)
        cut = np.maximum(count * outer_share, 1).astype(int)
        for place in (cut, count - 1 - cut):
            found = np.take_along_axis(ordered, place.clip(0, len(ordered) - 1)[None], 0)[0]
            ends.append(np.where(count >= ENOUGH_VALUES, found, np.nan))
    return np.array(ends)


def liveliness(cells: Cells) -> NDArray[np.float64]:
    """(2, columns): the share of cells that are neither blank nor 0, and whether those that are not blank vary."""
    numbers = cells.numbers[:: 1 + len(cells.numbers) // 5000]
    found = np.array([(np.abs(numbers) > 0).mean(0), np.fmin.reduce(numbers, 0) < np.fmax.reduce(numbers, 0)], float)
    for (index, _), words in cells.words.items():
        counts = words.counts() * np.array(list(map(bool, words.vocabulary)))
        found[:, index] = np.maximum(found[:, index], [counts.sum() / len(words.codes), np.count_nonzero(counts) > 1])
    return found


def row_hashes(cells: Cells, labels: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Numbers count to float32's precision, which outlasts saving a file again."""
    numbers, hashes = cells.numbers, _mix(labels.astype(np.uint64) + np.uint64(1))
    weights = _mix(np.arange(1, numbers.shape[1] + 1, dtype=np.uint64) << np.uint64(20)) | np.uint64(1)
    for start in range(0, len(numbers), step := rows_per_chunk(numbers.shape[1])):
        block = np.nan_to_num(numbers[start : start + step]).clip(-1e38, 1e38).astype(np.float32)
        hashes[start : start + step] += block.view(np.uint32) @ weights
    for key, words in cells.words.items():
        values = np.array([*(zlib.crc32(repr((key, word)).encode()) for word in words.vocabulary), 0], np.uint64)
        hashes += _mix(values)[words.codes]
    return _mix(hashes + cells.embedded.hashes if cells.embedded else hashes)


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser (Steele et al. 2014)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values


def fingerprint(hashes: NDArray[np.uint64]) -> tuple[int, list[int]]:
    """A file's digest and witnesses. Rows that repeat by nature, as a few categories' do, witness nothing."""
    distinct = np.unique(hashes)
    telling = len(distinct) >= max(2 * ENOUGH_VALUES, 0.8 * len(hashes))
    return int(hashes.sum()), distinct[: WITNESSES * telling].tolist()
