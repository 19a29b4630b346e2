"""Examples with a shape of their own, such as pictures, whose values are all on one scale."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.batch import TOTAL_VARIANCE
from priorloop.data.encoders.cells import Cells, Column, array_cells
from priorloop.data.encoders.table import TableEncoder
from priorloop.data.readers import Chunk, Options
from priorloop.data.readers.chunk import check_size, rows_per_chunk
from priorloop.data.readers.picture import is_grey, pixels, size_of
from priorloop.errors import PriorloopError

LONGEST_SIDE = 32
SAMPLED_VALUES, SAMPLED_PICTURES = 2e7, 2000
"""So many set the scale. Pictures are fewer, since each is decoded again to be learnt."""
CLIP = 30.0
"""Scaled values are held within this, so that one wild value cannot wreck the posterior."""


@dataclass(frozen=True)
class PixelEncoder:
    """(x − shift)·scale, and 0 for a missing value."""

    shape: tuple[int, ...]
    byte_valued: bool
    """Whether values run from 0 to 255, as an image file's do."""
    shift: Tensor
    scale: Tensor

    @classmethod
    def for_chunk(cls, chunk: Chunk) -> "PixelEncoder":
        """Centres each pixel, and scales all alike. The outer ten-thousandth of the values has no say."""
        shape = _shape_for(chunk.features) if chunk.has_pictures else chunk.features.shape[1:]
        most = SAMPLED_PICTURES if chunk.has_pictures else SAMPLED_VALUES / math.prod(shape)
        rows = chunk.part(slice(None, None, math.ceil(len(chunk) / most)))
        values = as_pixels(rows, shape).reshape(len(rows), -1)
        sample = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
        if values.dtype != np.uint8:
            low, high = np.quantile(sample, [1e-4, 1 - 1e-4], method="nearest")
            sample = sample.clip(low, high) if high > low else sample
        variance = sample.var(0).mean() or sample.var() or max(1, sample.mean() ** 2)
        scale = math.sqrt(min(1, TOTAL_VARIANCE / values.shape[1]) / variance)
        shift, in_bytes = torch.from_numpy(sample.mean(0)), values.dtype == np.uint8 or chunk.has_pictures
        return cls(shape, in_bytes, shift, torch.full_like(shift, scale))

    def read(self, chunk: Chunk, options: Options) -> Cells:
        shape, width = self.shape if chunk.has_pictures else chunk.features.shape[1:], math.prod(self.shape)
        sides, own_sides = ([side for side in each if side > 1] for each in (shape, self.shape))
        if math.prod(shape) != width or (min(len(sides), len(own_sides)) > 1 and sides != own_sides):
            raise PriorloopError(f"{chunk.source}: examples have shape {shape}, but the model takes {self.shape}.")
        if chunk.has_pictures and not self.byte_valued:
            raise PriorloopError(f"{chunk.source}: the model was not trained on pixels from 0 to 255. Give it arrays.")
        names = [str(place + 1) for place in range(width)]
        if isinstance(chunk.features, pa.Table):
            values = TableEncoder([Column(name, "numbers") for name in names], False).read(chunk, options).numbers
        else:
            values = array_cells(chunk, as_pixels(chunk, shape).reshape(len(chunk), -1), names).numbers
        if (
            self.byte_valued
            and not chunk.has_pictures
            and values.dtype.kind == "f"
            and values.max() <= 1
            and (values % 1).any()
        ):
            raise PriorloopError(f"{chunk.source}: the model takes values from 0 to 255, but none here is above 1.")
        return Cells(values, {})

    def study(self, chunk: Chunk, options: Options) -> tuple["PixelEncoder", Cells]:
        return self, self.read(chunk, options)

    def grown_by(self, cells: Cells) -> "PixelEncoder":
        return self

    def encode(self, cells: Cells, out: Tensor | None = None) -> Tensor:
        """(examples, width + 1), where the last column is the bias's 1."""
        values = cells.numbers
        out = torch.empty(len(values), values.shape[1] + 1) if out is None else out
        # Bytes lose nothing in float32. Other values are centred in float64 first.
        precision = np.float32 if values.dtype == np.uint8 else np.float64
        shift, scale = self.shift.numpy().astype(precision), self.scale.numpy().astype(precision)
        step = rows_per_chunk(4 * values.shape[1])
        for start in range(0, len(values), step):
            scaled = values[start : start + step] - shift
            scaled *= scale
            scaled = np.nan_to_num(scaled, copy=False) if values.dtype.kind == "f" else scaled
            np.clip(scaled, -CLIP, CLIP, out=out.numpy()[start : start + step, :-1], casting="same_kind")
        out[:, -1] = 1
        return out

    def to_stored(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "PixelEncoder":
        return cls(**stored)


def as_pixels(chunk: Chunk, shape: tuple[int, ...]) -> NDArray[Any]:
    """Pictures are brought to the `shape`. Arrays stay as they are."""
    if not chunk.has_pictures:
        return chunk.features
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise PriorloopError(f"{chunk.source}: the model takes arrays of shape {shape}, not images.")
    check_size(chunk.source, (len(chunk), *shape))
    return np.stack([pixels(picture, shape) for picture in chunk.features])


def _shape_for(pictures: NDArray[Any]) -> tuple[int, ...]:
    """The first one's proportions, at most LONGEST_SIDE long, in colour if any is."""
    width, height = size_of(pictures[0])
    shrink = min(1, LONGEST_SIDE / max(width, height))
    size = max(1, round(height * shrink)), max(1, round(width * shrink))
    return size if all(map(is_grey, pictures)) else (*size, 3)
