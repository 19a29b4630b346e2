"""What a model remembers about its data: the shape of an example, its scaling, and the classes."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.data.readers import Chunk, Request
from priorloop.data.readers.chunk import rows_per_chunk
from priorloop.data.readers.columns import column_key
from priorloop.errors import PriorloopError

TOTAL_VARIANCE = 50.0
"""The most that scaled features vary in sum. It is close to MNIST's, so the same rates suit all data."""
CLIP = 30.0
"""Scaled values are held within this, so that one wild cell cannot wreck the posterior."""


@dataclass(frozen=True)
class Schema:
    shape: tuple[int, ...]
    columns: list[str] | None
    label: str
    byte_valued: bool
    """Whether the first task's values were bytes, as an image file's are."""
    shift: Tensor
    scale: Tensor
    classes: list[str]
    raw: str | None = None
    """The type of examples that go to a user's module unscaled and in their own shape, such as "float32"."""

    @classmethod
    def of_raw(cls, examples: Tensor) -> "Schema":
        kind, unused = str(examples.dtype).removeprefix("torch."), torch.empty(0)
        return cls(tuple(examples.shape[1:]), None, "label", False, unused, unused, [], kind)

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3 if self.raw else len(self.shape) > 1 and self.shape[2:] in ((), (1,), (3,))

    @property
    def module_shape(self) -> tuple[int, ...]:
        """An example's shape as a module gets it. An image's channels come first."""
        return (math.prod(self.shape[2:]), *self.shape[:2]) if self.is_image and not self.raw else self.shape

    def images(self, rows: Tensor) -> Tensor:
        """A view of (..., examples, encoded) as (..., examples, height, width, channels)."""
        return rows.movedim(-3, -1) if self.raw else rows[..., :-1].unflatten(-1, (*self.shape[:2], -1))

    def for_module(self, inputs: Tensor) -> Tensor:
        """From a batch's inputs to (examples, *module_shape)."""
        rows = inputs[0].movedim(-1, 0)
        if self.raw:
            return rows.contiguous()
        return self.images(rows).contiguous().movedim(-1, 1) if self.is_image else rows[:, :-1].reshape(-1, *self.shape)

    def placeholder(self) -> Tensor:
        """A batch's inputs, of no meaning, to try a module on."""
        rows = (
            torch.ones(1, 3, *self.shape, dtype=getattr(torch, self.raw))
            if self.raw
            else torch.ones(1, 3, self.width + 1)
        )
        return rows.movedim(1, -1)

    def check_raw(self, examples: Tensor) -> None:
        if (found := Schema.of_raw(examples)).shape != self.shape or found.raw != self.raw:
            raise PriorloopError(
                f"x: examples are {found.raw} of shape {found.shape}, but the model takes {self.raw} of {self.shape}."
            )

    def request(self, labelled: bool) -> Request:
        return Request(labelled, self.label, self.columns, self.shape)

    def with_classes(self, classes: list[str]) -> "Schema":
        return replace(self, classes=classes)

    def encode(self, source: object, chunk: Chunk, out: Tensor | None = None) -> Tensor:
        """Scale examples to (examples, width + 1), where the last column is the bias's 1."""
        self._check(source, chunk)
        if self.raw:
            return torch.tensor(chunk.features).to(getattr(torch, self.raw)).view(-1, *self.shape)
        values = chunk.features.reshape(len(chunk.features), -1)
        if out is None:
            out = torch.empty(len(values), self.width + 1)
        # Bytes lose nothing in float32. Other values are centred in float64 first.
        precision = np.float32 if values.dtype == np.uint8 else np.float64
        shift, scale = self.shift.numpy().astype(precision), self.scale.numpy().astype(precision)
        # Sorting named columns makes the model the same whatever their order in the first file.
        order = np.argsort([column_key(name) for name in self.columns]) if self.columns else slice(None)
        step = rows_per_chunk(4 * self.width)
        for start in range(0, len(values), step):
            scaled = values[start : start + step] - shift
            scaled *= scale
            np.clip(scaled[:, order], -CLIP, CLIP, out=out.numpy()[start : start + step, :-1], casting="same_kind")
        out[:, -1] = 1
        return out

    def _check(self, source: object, chunk: Chunk) -> None:
        values, shape = chunk.features, chunk.features.shape[1:]
        sides, own_sides = ([side for side in each if side > 1] for each in (shape, self.shape))
        if math.prod(shape) != self.width or (min(len(sides), len(own_sides)) > 1 and sides != own_sides):
            raise PriorloopError(f"{source}: examples have shape {shape}, but the model takes {self.shape}.")
        if chunk.files and not self.byte_valued:
            raise PriorloopError(f"{source}: the model was not trained on pixels from 0 to 255. Give it arrays.")
        if self.byte_valued and values.dtype.kind == "f" and values.max() <= 1 and (values % 1).any():
            raise PriorloopError(f"{source}: the model takes values from 0 to 255, but none here is above 1.")


def fit_scaling(features: NDArray[Any], rows: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
    """A shift and scale that standardise `features[rows]`: an image's pixels together, others apart."""
    values = features.reshape(len(features), -1)
    blocks = np.array_split(rows, math.ceil(len(rows) / rows_per_chunk(values.shape[1])))
    mean = sum(values[block].sum(0, dtype=np.float64) for block in blocks) / len(rows)
    variance = np.sum([np.square(values[block] - mean).sum(0) for block in blocks], 0) / len(rows)
    reach = np.max([np.abs(values[block] - mean).max(0) for block in blocks], 0)
    if features.ndim > 2:
        spread = np.full_like(mean, np.sqrt(variance.mean()))
    else:  # the floor keeps a column that is rarely set from being magnified
        spread = np.maximum(np.sqrt(variance), reach / 8)
    # A column that has not varied yet gets a cautious unit, in case a later file varies it.
    constant = spread <= 1e-12 * np.abs(mean)
    typical = 1.0 if constant.all() else np.median(spread[~constant])
    spread = np.where(constant, np.maximum(np.abs(mean), typical), spread)
    total = max(TOTAL_VARIANCE, (variance / spread**2).sum())
    return torch.from_numpy(mean), torch.from_numpy(np.sqrt(TOTAL_VARIANCE / total) / spread)
