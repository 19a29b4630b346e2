"""An encoder turns examples into a network's inputs, once, ahead of the stream. Its state is in the checkpoint.

Each can `read` a chunk's cells, `study` a training file's, be `grown_by` them, and `encode` them.
"""

from priorloop.data.encoders.cells import Cells
from priorloop.data.encoders.pictures import PictureEncoder, are_photos
from priorloop.data.encoders.pixels import PixelEncoder
from priorloop.data.encoders.raw import RawEncoder
from priorloop.data.encoders.table import Style, TableEncoder
from priorloop.data.encoders.texts import text_columns
from priorloop.data.readers import Chunk, Options

__all__ = ["Cells", "Encoder", "PictureEncoder", "PixelEncoder", "RawEncoder", "Style", "TableEncoder"]

Encoder = TableEncoder | PictureEncoder | PixelEncoder | RawEncoder
ENCODERS: dict[str, type[Encoder]] = {
    "table": TableEncoder,
    "pictures": PictureEncoder,
    "pixels": PixelEncoder,
    "raw": RawEncoder,
}


def needs_pretrained(chunk: Chunk, options: Options) -> bool:
    """Whether a model that starts from these examples reads them through a pretrained one."""
    if options.encoder.name != "auto":
        return options.encoder.name != "none"
    return bool(text_columns(chunk, options)) if len(chunk.features.shape) == 2 else are_photos(chunk)


def first_encoder(chunk: Chunk, style: Style, options: Options, whole: bool = True) -> Encoder:
    """For a model's first examples. It has yet to study them."""
    if len(chunk.features.shape) == 2:
        return TableEncoder.for_chunk(chunk, style, options, whole)
    if needs_pretrained(chunk, options):
        return PictureEncoder.for_chunk(chunk, options)
    return PixelEncoder.for_chunk(chunk)
