"""The data sets that `data=` names. Each takes the schema of the model being updated, if any."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from priorloop.data.dataset import Dataset
from priorloop.data.download import download
from priorloop.data.encoders import PixelEncoder, Style
from priorloop.data.intake import Intake
from priorloop.data.readers import Chunk, Options, Request, read_whole
from priorloop.data.readers.chunk import EncoderOptions
from priorloop.data.schema import Schema
from priorloop.errors import PriorloopError

IMAGE_FILES = ("train-images-idx3-ubyte", "t10k-images-idx3-ubyte")
FASHION_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
FASHION_ARCHIVES = {
    "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
    "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
    "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
    "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
}


def mnist(schema: Schema | None, root: str | None, validation: float, first: int | None, standardize: bool) -> Dataset:
    """Any data set in MNIST's four IDX files, by default MNIST itself. `first` cuts its training set."""
    folder = Path(root) if root else Path(__file__).parent / "mnist"
    train, test = (read_whole(_idx_file(folder, name), Request(labelled=True)) for name in IMAGE_FILES)
    pixels = train.features[:first]
    train = replace(train, features=pixels, labels=train.labels and train.labels[:first], label_type="str")
    if schema is None:
        sample, ones = pixels[:10_000], torch.ones(pixels[0].size, dtype=torch.float64)
        shift, spread = (sample.mean(), sample.std()) if standardize else (0.0, 255.0)
        schema = Schema(PixelEncoder(pixels.shape[1:], True, ones * shift, ones / spread))
    return published(train, test, schema, validation)


def published(
    train: Chunk, test: Chunk, schema: Schema | None, validation: float, encoder: EncoderOptions | None = None
) -> Dataset:
    intake = Intake(schema, Options(encoder=encoder or EncoderOptions()), Style(), checked=False)
    intake.add_training(train)
    intake.add_test(test)
    return intake.dataset(validation)


def fashion_mnist(
    schema: Schema | None, root: str | None, validation: float, first: int | None, standardize: bool
) -> Dataset:
    return mnist(
        schema, root or str(download("Fashion-MNIST", FASHION_URL, FASHION_ARCHIVES)), validation, first, standardize
    )


def files(
    schema: Schema | None,
    train: Sequence[str],
    test: Sequence[str],
    validation: float,
    holdout: float,
    style: dict[str, Any],
    **options: Any,
) -> Dataset:
    """The user's own files, one for each task."""
    intake = Intake(schema, Options(**options), Style(**style))
    for add, paths in ((intake.add_training, train), (intake.add_test, test)):
        for path in paths:
            add(read_whole(Path(path), intake.request(labelled=True)))
    return intake.dataset(validation, holdout)


def _idx_file(folder: Path, name: str) -> Path:
    for path in (folder / f"{name}.gz", folder / name):
        if path.exists():
            return path
    raise PriorloopError(f"data.root: {folder} must hold {', '.join(FASHION_ARCHIVES)}, gzipped or not.")
