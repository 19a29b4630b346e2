"""Photos, through a pretrained model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from priorloop.data.encoders.cells import Cells
from priorloop.data.encoders.pixels import LONGEST_SIDE
from priorloop.data.pretrained import Embedding
from priorloop.data.readers import Chunk, Options
from priorloop.data.readers.picture import holds_pixels, longest_side
from priorloop.errors import PriorloopError


def are_photos(chunk: Chunk) -> bool:
    """Whether shrinking would lose detail. An array counts only in colour, as a grey one may be any measurement."""
    if chunk.has_pictures:
        return any(longest_side(picture) > LONGEST_SIDE for picture in chunk.features[:20])
    shape = chunk.features.shape
    return shape[3:] == (3,) and chunk.features.dtype == np.uint8 and max(shape[1:3]) > LONGEST_SIDE


@dataclass(frozen=True)
class PictureEncoder:
    embedding: Embedding

    @classmethod
    def for_chunk(cls, chunk: Chunk, options: Options) -> "PictureEncoder":
        return cls(Embedding.for_examples("pictures", _pictures(chunk), options.encoder))

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.embedded,)

    @property
    def embedded(self) -> int:
        return self.embedding.width

    def read(self, chunk: Chunk, options: Options) -> Cells:
        return Cells(np.empty((len(chunk), 0)), {}, self.embedding(chunk.source, _pictures(chunk), options.encoder))

    def study(self, chunk: Chunk, options: Options) -> tuple["PictureEncoder", Cells]:
        return self, self.read(chunk, options)

    def grown_by(self, cells: Cells) -> "PictureEncoder":
        return self

    def encode(self, cells: Cells, out: Tensor | None = None) -> Tensor:
        """(examples, width + 1), where the last column is the bias's 1."""
        assert cells.embedded
        inputs = torch.from_numpy(cells.embedded.inputs)
        return torch.cat([inputs, torch.ones(len(inputs), 1)], 1, out=out)

    def to_stored(self) -> dict[str, Any]:
        return {"embedding": vars(self.embedding), "width": self.embedded}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "PictureEncoder":
        return cls(Embedding(**stored["embedding"]))


def _pictures(chunk: Chunk) -> Any:
    values = chunk.features
    if not (chunk.has_pictures or holds_pixels(getattr(values, "dtype", None), values.shape[1:])):
        raise PriorloopError(
            f"{chunk.source}: the model takes pictures. Give image files, Pillow images, "
            "or uint8 arrays of (height, width, channels)."
        )
    if len(values.shape) == 3 and values.shape[2] in (3, 4):
        raise PriorloopError(f"{chunk.source}: shape {values.shape} is that of one picture. Put it in a list.")
    return values
