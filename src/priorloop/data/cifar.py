"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), from their binary archives. The Python ones are pickles."""

import tarfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from priorloop.data.dataset import Dataset
from priorloop.data.download import download
from priorloop.data.encoders import PixelEncoder, needs_pretrained
from priorloop.data.encoders.pixels import as_pixels
from priorloop.data.readers import Chunk, Options, Request, read_whole
from priorloop.data.readers.chunk import EncoderOptions
from priorloop.data.schema import Schema
from priorloop.data.sources import published
from priorloop.errors import PriorloopError

ADDRESS = "https://www.cs.toronto.edu/~kriz/"
SHAPE = (32, 32, 3)
PIXEL_BYTES = 3072


class Edition(NamedTuple):
    checksum: str
    train: list[str]
    test: str
    class_names: str
    label_bytes: int
    """A record starts with these, of which the last is the finest label."""


EDITIONS = {
    10: Edition(
        "md5:c32a1d4ab5d03f1284b67883e8d87530",
        [f"data_batch_{i}.bin" for i in range(1, 6)],
        "test_batch.bin",
        "batches.meta.txt",
        1,
    ),
    100: Edition("md5:03b5dce01913d631647c71ecec9e9cb8", ["train.bin"], "test.bin", "fine_label_names.txt", 2),
}


def cifar(schema: Schema | None, classes: int, root: str | None, validation: float, encoder: EncoderOptions) -> Dataset:
    """Without an `encoder`, each colour is standardised.

    `root` may hold the archive, its files, or train/ and test/ folders of images.
    """
    edition, archive = EDITIONS[classes], f"cifar-{classes}-binary.tar.gz"
    folder = Path(root) if root else download(f"CIFAR-{classes}", ADDRESS, {archive: edition.checksum})
    if (folder / "train").is_dir():
        train, test = (read_whole(folder / name, Request(labelled=True)) for name in ("train", "test"))
    else:
        train, test = _read_binary(folder, archive, edition)
    if schema is None and not needs_pretrained(train, Options(encoder=encoder)):
        train = replace(train, features=as_pixels(train, SHAPE))
        colours = torch.from_numpy(train.features[::5]).reshape(-1, 3).double()
        shift, spread = (each.repeat(PIXEL_BYTES // 3) for each in (colours.mean(0), colours.std(0)))
        schema = Schema(PixelEncoder(SHAPE, True, shift, 1 / spread))
    return published(train, test, schema, validation, encoder)


def _read_binary(folder: Path, archive: str, edition: Edition) -> list[Chunk]:
    wanted = [*edition.train, edition.test, edition.class_names]
    try:
        contents = {
            path.name: path.read_bytes() for name in wanted for path in [*folder.glob(name), *folder.glob(f"*/{name}")]
        }
        if len(contents) < len(wanted) and (folder / archive).exists():
            with tarfile.open(folder / archive) as files:  # read in place, so that no name in it becomes a path
                for entry in files:
                    if (name := Path(entry.name).name) in wanted and (file := files.extractfile(entry)):
                        contents[name] = file.read()
        if len(contents) < len(wanted):
            raise PriorloopError(
                f"data.root: {folder} must hold {archive}, its files, or train/ and test/ folders of images."
            )
        names, splits = np.array(contents[edition.class_names].decode().split()), []
        for parts in (edition.train, [edition.test]):
            records = np.frombuffer(b"".join(contents[name] for name in parts), np.uint8)
            records = records.reshape(-1, edition.label_bytes + PIXEL_BYTES)
            pixels = records[:, edition.label_bytes :].reshape(-1, 3, *SHAPE[:2]).transpose(0, 2, 3, 1).copy()
            splits.append(Chunk(folder, pixels, names[records[:, edition.label_bytes - 1]].tolist()))
    except (tarfile.TarError, EOFError, zlib.error, ValueError, IndexError) as error:
        raise PriorloopError(f"{folder}: the CIFAR files are damaged ({error}).") from None
    return splits
