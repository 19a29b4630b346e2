"""Examples that reach a user's own module as they are, since it may expect token numbers or its own scaling."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from priorloop.data.encoders.cells import Cells, Column
from priorloop.data.encoders.table import TableEncoder
from priorloop.data.readers import Chunk, Options
from priorloop.errors import PriorloopError


@dataclass(frozen=True)
class RawEncoder:
    shape: tuple[int, ...]
    dtype: str
    """Such as "float32"."""

    @classmethod
    def of(cls, examples: Tensor) -> "RawEncoder":
        return cls(tuple(examples.shape[1:]), str(examples.dtype).removeprefix("torch."))

    def check(self, examples: Tensor) -> None:
        if (found := RawEncoder.of(examples)) != self:
            raise PriorloopError(
                f"x: examples are {found.dtype} of shape {found.shape}, "
                f"but the model takes {self.dtype} of {self.shape}."
            )

    def read(self, chunk: Chunk, options: Options) -> Cells:
        """A file's examples, for prediction."""
        columns = [Column(str(place + 1), "numbers") for place in range(torch.Size(self.shape).numel())]
        shape = chunk.features.shape[1:]
        if chunk.has_pictures or (not isinstance(chunk.features, pa.Table) and len(shape) > 1 and shape != self.shape):
            raise PriorloopError(f"{chunk.source}: the model takes arrays of shape {self.shape}, as it learnt them.")
        cells = TableEncoder(columns, False).read(chunk, options)
        for (index, _), words in cells.words.items():
            raise PriorloopError(f"{chunk.place(int(words.codes.argmax()), columns[index].name)}: a number is missing.")
        return cells

    def study(self, chunk: Chunk, options: Options) -> tuple["RawEncoder", Cells]:
        raise PriorloopError("this model learnt unscaled tensors from Python. Update it there, with priorloop.load.")

    def grown_by(self, cells: Cells) -> "RawEncoder":
        return self

    def encode(self, cells: Cells, out: Tensor | None = None) -> Tensor:
        return torch.tensor(cells.numbers).to(getattr(torch, self.dtype)).reshape(-1, *self.shape)

    def to_stored(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "RawEncoder":
        return cls(**stored)
