"""Tensors and torch Datasets for a user's own module."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset

from priorloop.data.dataset import Dataset
from priorloop.data.encoders import RawEncoder
from priorloop.data.labels import Classes
from priorloop.data.readers import Chunk, Options
from priorloop.data.readers.memory import as_array, read_labels
from priorloop.data.schema import Schema
from priorloop.errors import PriorloopError


@dataclass(frozen=True)
class LazyInputs:
    """A torch Dataset's inputs, fetched when they are due, so that its random transforms work."""

    source: Any
    device: torch.device

    def index_select(self, axis: int, rows: Tensor) -> Tensor:
        return as_tensor(torch.stack([torch.as_tensor(self.source[row][0]) for row in rows.tolist()])).to(self.device)

    def to(self, device: torch.device) -> "LazyInputs":
        return replace(self, device=device)


def read_pairs(source: TorchDataset[Any], keep_inputs: bool) -> tuple[list[Tensor], list[Any]]:
    """One pass over a Dataset of (x, y), for its labels, and its inputs or only the first of them."""
    if not hasattr(source, "__len__") or isinstance(source, torch.utils.data.IterableDataset):
        raise PriorloopError("x: a torch Dataset needs a length, and examples that can be fetched by number.")
    inputs, labels = [], []
    for row in range(len(source)):
        pair = source[row]
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Tensor | np.ndarray)):
            raise PriorloopError(f"x: example {row} of the Dataset is not a pair of a tensor and its label.")
        inputs += [torch.as_tensor(pair[0])] if keep_inputs or not row else []
        if pair[0].shape != inputs[0].shape:
            raise PriorloopError(
                f"x: example {row} has shape {tuple(pair[0].shape)}, and the first {tuple(inputs[0].shape)}."
            )
        labels.append(pair[1].tolist() if isinstance(pair[1], Tensor) else pair[1])
    if not labels:
        raise PriorloopError("x: there are no examples.")
    return inputs, labels


def as_tensor(x: Any) -> Tensor:
    """Real numbers become float32. Whole ones keep their type."""
    try:
        values = x.detach().cpu() if isinstance(x, Tensor) else torch.tensor(as_array(x))
    except (TypeError, ValueError, RuntimeError) as error:
        raise PriorloopError(f"x: a module's inputs must be a rectangular array of numbers ({error}).") from None
    if values.ndim < 2 or not values.numel():
        raise PriorloopError(f"x: features need a row per example, but have shape {tuple(values.shape)}.")
    if not values.isfinite().all():
        raise PriorloopError(f"x, row {int((~values.isfinite()).nonzero()[0, 0]) + 1}: a value is missing or infinite.")
    return values.float() if values.is_floating_point() else values


def raw_dataset(x: Any, y: Any, schema: Schema | None, options: Options) -> Dataset:
    """One task. Labels 0, 1, 2... keep their own outputs, as they would in the user's own loop."""
    inputs: Tensor | LazyInputs
    if isinstance(x, TorchDataset):
        (first,), y = read_pairs(x, keep_inputs=False)
        inputs, sample, count = LazyInputs(x, torch.device("cpu")), as_tensor(first[None]), len(y)
    else:
        inputs = sample = as_tensor(x)
        count = len(sample)
    labelled = Chunk("x", np.empty((count, 0)), **read_labels(y, count))
    schema = schema or Schema(RawEncoder.of(sample))
    assert isinstance(schema.encoder, RawEncoder)
    schema.encoder.check(sample)
    classes = Classes(schema.classes, options)
    classes.reserve_numbers(labelled.labels or ())
    numbers = classes.learn(labelled)
    schema = replace(schema.with_classes(classes.names, labelled), history=schema.history.after("x", numbers))
    return Dataset.of_one_task(inputs, torch.from_numpy(numbers), schema)
