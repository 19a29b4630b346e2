"""An encoder turns examples into a network's inputs, once, ahead of the stream. Its state is in the checkpoint.

Each can `read` a chunk's cells, `learn` from a training file's, and `encode` them.
"""

from priorloop.data.encoders.cells import Cells
from priorloop.data.encoders.pixels import PixelEncoder
from priorloop.data.encoders.raw import RawEncoder
from priorloop.data.encoders.table import TableEncoder

__all__ = ["ENCODERS", "Cells", "Encoder", "PixelEncoder", "RawEncoder", "TableEncoder"]

Encoder = TableEncoder | PixelEncoder | RawEncoder
ENCODERS: dict[str, type[Encoder]] = {"table": TableEncoder, "pixels": PixelEncoder, "raw": RawEncoder}
