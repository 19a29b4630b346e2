"""Running a model over many examples, a piece at a time, with each piece cached under its content."""

import hashlib
import io
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from priorloop.atomic import write
from priorloop.data.digest import is_intact
from priorloop.data.pretrained.loading import Loaded
from priorloop.data.readers.chunk import EncoderOptions

LIBRARIES = ("transformers", "sentence-transformers", "pillow")


def fill(out: Tensor, model: Loaded, examples: Sequence[Any], options: EncoderOptions) -> NDArray[np.uint64]:
    """Write each example's unit vector to its row of `out`, and return a hash of each example."""
    backbone, hashes = model.backbone, np.empty(len(examples), np.uint64)
    with tqdm(
        desc="Encoding", total=len(out), mininterval=1, delay=1, leave=False, disable=not options.progress
    ) as bar:
        for rows in (slice(start, start + backbone.piece) for start in range(0, len(examples), backbone.piece)):
            checksums = list(map(backbone.checksum, examples[rows]))
            hashes[rows] = [int.from_bytes(each[:8]) for each in checksums]
            path = options.cache and options.cache / f"{_key(model.revision, checksums)}.pt"
            if path and is_intact(path):
                bar.update(len(vectors := torch.load(path, weights_only=True)))
            else:
                vectors = backbone(examples[rows], bar.update)
                if path:
                    torch.save(vectors, buffer := io.BytesIO())
                    write(path, buffer.getbuffer(), private=True)
            out[rows] = vectors
    return hashes


def _key(revision: str, checksums: Sequence[bytes]) -> str:
    return hashlib.sha256(repr([revision, *map(version, LIBRARIES)]).encode() + b"".join(checksums)).hexdigest()
