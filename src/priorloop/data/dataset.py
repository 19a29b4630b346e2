"""All of a run's examples, encoded, with the rows that train, validate and test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.data.encoders import Cells, Encoder, TableEncoder
from priorloop.data.encoders.table import NO_INPUT, Coded
from priorloop.data.schema import Schema
from priorloop.machine import require_memory

MAX_HOLDOUT = 10_000
LARGEST_EXPANDED = 2**29
"""A table whose inputs would take more bytes is encoded a minibatch at a time."""


class Split(NamedTuple):
    """Row numbers in the data set."""

    train: Tensor
    validation: Tensor
    test: Tensor


class Inputs(Protocol):
    """A tensor, or what fetches rows as one does."""

    def index_select(self, axis: int, rows: Tensor, /) -> Tensor: ...
    def to(self, device: torch.device, /) -> "Inputs": ...


@dataclass(frozen=True)
class Dataset:
    inputs: Inputs
    """(examples, width + 1), with the bias's 1 last to spare the MLP a copy. Or raw, for a user's module."""
    labels: Tensor
    splits: list[Split]
    """One for each training file."""
    schema: Schema
    held_out: bool = False
    """Whether the test rows come out of the training files, and so must be learnt too once they have served."""
    notes: Sequence[str] = ()
    """What was read, what is new and what was left out."""

    @classmethod
    def of_one_task(cls, inputs: Inputs, labels: Tensor, schema: Schema) -> "Dataset":
        rows = torch.arange(len(labels))
        return cls(inputs, labels, [Split(rows, rows[:0], rows[:0])], schema)

    def to(self, device: torch.device) -> "Dataset":
        splits = [Split(*(rows.to(device) for rows in split)) for split in self.splits]
        return replace(self, inputs=self.inputs.to(device), labels=self.labels.to(device), splits=splits)

    def whole(self) -> "Dataset":
        """With the held-out rows back among the training rows."""
        splits = [split._replace(train=torch.cat([split.train, split.test]).unique()) for split in self.splits]
        return replace(self, splits=splits, held_out=False)


@dataclass(frozen=True)
class _OnDemand:
    encoder: TableEncoder
    coded: Coded
    device: torch.device

    def index_select(self, axis: int, rows: Tensor) -> Tensor:
        return self.encoder.expand(Coded(*(each[rows.cpu().numpy()] for each in self.coded))).to(self.device)

    def to(self, device: torch.device) -> "_OnDemand":
        return replace(self, device=device)


def encode_all(source: object, encoder: Encoder, files: Sequence[Cells]) -> Inputs:
    sizes, width = [len(cells.numbers) for cells in files], int(np.prod(encoder.shape))
    if isinstance(encoder, TableEncoder) and not encoder.embedded and 4 * sum(sizes) * width > LARGEST_EXPANDED:
        numbers, flags = zip(*map(encoder.code, files), strict=True)
        slots = max(each.shape[1] for each in flags)
        flags = tuple(np.pad(each, ((0, 0), (0, slots - each.shape[1])), constant_values=NO_INPUT) for each in flags)
        by_row = np.concatenate(numbers, out=np.empty((sum(sizes), numbers[0].shape[1]), np.result_type(*numbers)))
        return _OnDemand(encoder, Coded(by_row, np.concatenate(flags)), torch.device("cpu"))
    require_memory(f"{source}: the data", 4 * sum(sizes) * (width + 1), "Split it into smaller files.")
    # NumPy asks for huge pages, which make gathering random rows faster.
    inputs = torch.from_numpy(np.empty((sum(sizes), width + 1), np.float32))
    for cells, rows in zip(files, inputs.split(sizes), strict=True):
        encoder.encode(cells, out=rows)
    return inputs


def hold_out(labels: NDArray[np.int64], share: float) -> NDArray[np.bool_]:
    """Mark `share` of each class, but never its last row. All seeds get the same split."""
    held = np.zeros(len(labels), dtype=bool)
    if share:
        shuffled = np.random.RandomState(0).permutation(len(labels))
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        for members in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
            held[members[: min(max(1, round(share * len(members))), len(members) - 1)]] = True
    return held
