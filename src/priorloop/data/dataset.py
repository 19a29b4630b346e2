"""All of a run's examples in one tensor, with the rows that train, validate and test."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.data.labels import Classes
from priorloop.data.readers import Chunk
from priorloop.data.schema import Schema, fit_scaling
from priorloop.errors import PriorloopError
from priorloop.machine import require_memory

MAX_HOLDOUT = 10_000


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
    """(examples, width + 1), scaled, with the bias's 1 last to spare the MLP a copy. Or raw, for a user's module."""
    labels: Tensor
    splits: list[Split]
    """One for each training file."""
    schema: Schema

    def to(self, device: torch.device) -> "Dataset":
        splits = [Split(*(rows.to(device) for rows in split)) for split in self.splits]
        return replace(self, inputs=self.inputs.to(device), labels=self.labels.to(device), splits=splits)


class Examples(NamedTuple):
    """A whole labelled file."""

    source: object
    content: Chunk
    labels: Sequence[str]

    @classmethod
    def gather(cls, source: object, chunks: Iterable[Chunk]) -> "Examples":
        chunks = list(chunks)
        labels = [label for chunk in chunks for label in chunk.labels or ()]
        return cls(source, replace(chunks[0], features=np.concatenate([c.features for c in chunks])), labels)


def assemble(
    train: Sequence[Examples],
    test: Sequence[Examples],
    schema: Schema | None,
    *,
    label: str = "label",
    validation: float = 0,
    holdout: float = 0,
    exact_labels: bool = False,
) -> Dataset:
    """Split, scale and number the examples. Without a `schema`, the first file's training rows set it.

    `test` has a file per training file, one for all, or none, when `holdout` of each is kept back.
    """
    classes = Classes(schema.classes if schema else (), exact_labels)
    labels = [classes.learn(file.source, file.labels) for file in train]
    if len(classes.names) < 2:
        raise PriorloopError(f"{train[0].source}: the only class is {classes.names[0]!r}. At least two are needed.")
    labels += [classes.look_up(file.source, file.labels) for file in test]
    starts = [0, *itertools.accumulate(map(len, labels))]

    splits = []
    for index, file in enumerate(train):
        rows = np.arange(len(labels[index]))
        if test:
            partner = len(train) + index % len(test)
            test_rows = np.arange(starts[partner], starts[partner + 1]) - starts[index]
        else:
            rows, test_rows = _hold_out(file.source, rows, labels[index], min(holdout, MAX_HOLDOUT / len(rows)))
        rows, validation_rows = _hold_out(file.source, rows, labels[index][rows], validation)
        splits.append(Split(*(torch.from_numpy(each + starts[index]) for each in (rows, validation_rows, test_rows))))

    if schema is None:
        first = train[0].content
        columns = list(first.columns) if first.columns else None
        shift, scale = fit_scaling(first.features, splits[0].train.numpy())
        pixels = first.features.dtype == np.uint8 and first.features.ndim > 2
        schema = Schema(first.features.shape[1:], columns, label, pixels, shift, scale, [])
    require_memory(f"{train[0].source}: the data", 4 * starts[-1] * (schema.width + 1), "Split it into smaller files.")
    # NumPy asks for huge pages, which make gathering random rows faster.
    inputs = torch.from_numpy(np.empty((starts[-1], schema.width + 1), np.float32))
    for file, (start, stop) in zip([*train, *test], itertools.pairwise(starts), strict=True):
        schema.encode(file.source, file.content, out=inputs[start:stop])
    return Dataset(inputs, torch.from_numpy(np.concatenate(labels)), splits, schema.with_classes(classes.names))


def _hold_out(
    source: object, rows: NDArray[np.intp], labels: NDArray[np.int64], share: float
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Keep back `share` of each class, but never its last row. All seeds get the same split."""
    held = np.zeros(len(rows), dtype=bool)
    if share:
        shuffled = np.random.RandomState(0).permutation(len(rows))
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        for members in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
            held[members[: min(max(1, round(share * len(members))), len(members) - 1)]] = True
        if not held.any():
            raise PriorloopError(f"{source}: no class has two rows, so none can be held out. Check data.label.")
    return rows[~held], rows[held]
