"""An encoder turns examples into a network's inputs, once, ahead of the stream. Its state is in the checkpoint.

Each can `read` a chunk's cells, `study` a training file's, be `grown_by` them, and `encode` them.
"""

from priorloop.data.encoders.cells import Cells
from priorloop.data.encoders.pixels import PixelEncoder
from priorloop.data.encoders.raw import RawEncoder
from priorloop.data.encoders.table import Style, TableEncoder
from priorloop.data.readers import Chunk, Options

__all__ = ["ENCODERS", "Cells", "Encoder", "PixelEncoder", "RawEncoder", "Style", "TableEncoder", "first_encoder"]

Encoder = TableEncoder | PixelEncoder | RawEncoder
ENCODERS: dict[str, type[Encoder]] = {"table": TableEncoder, "pixels": PixelEncoder, "raw": RawEncoder}


def first_encoder(chunk: Chunk, style: Style, options: Options, whole: bool = True) -> Encoder:
    """For a model's first examples. It has yet to study them."""
    if len(chunk.features.shape) == 2:
        return TableEncoder.for_chunk(chunk, style, options, whole)
    return PixelEncoder.for_chunk(chunk)
