"""The data sets that `data=` names. Each takes the schema of the model being updated, if any."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from priorloop.data.dataset import Dataset, Examples, assemble
from priorloop.data.download import download
from priorloop.data.readers import Request, read_file
from priorloop.data.schema import Schema
from priorloop.errors import PriorloopError

log = logging.getLogger(__name__)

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
    train, test = (_read(_idx_file(folder, name), Request(labelled=True)) for name in IMAGE_FILES)
    pixels = train.content.features[:first]
    train = Examples(train.source, replace(train.content, features=pixels), train.labels[:first])
    if schema is None:
        sample = pixels[:10_000]
        shift, spread = (sample.mean(), sample.std()) if standardize else (0.0, 255.0)
        ones = torch.ones(pixels[0].size, dtype=torch.float64)
        schema = Schema(pixels.shape[1:], None, "label", True, ones * shift, ones / spread, [])
    return assemble([train], [test], schema, validation=validation)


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
    label: str | None,
    ignore: Sequence[str],
    exact_labels: bool,
    validation: float,
    holdout: float,
) -> Dataset:
    """The user's own files, one for each task."""
    label = label or (schema.label if schema else "label")
    schema = replace(schema, label=label) if schema else None
    request = schema.request(labelled=True) if schema else Request(labelled=True, label=label)
    first = _read(Path(train[0]), replace(request, ignore=ignore))
    if ignore and (schema or first.content.columns is None):
        raise PriorloopError("data.ignore would change nothing: it applies to the first table that a model learns.")
    if schema is None:
        request = replace(request, columns=first.content.columns, shape=first.content.features.shape[1:])
    dataset = assemble(
        [first, *(_read(Path(path), request) for path in train[1:])],
        [_read(Path(path), request) for path in test],
        schema,
        label=label,
        validation=validation,
        holdout=holdout,
        exact_labels=exact_labels,
    )
    if not test:
        held = sum(len(split.test) for split in dataset.splits)
        log.info(f"No data.test was given, so a stratified {held:,} of {len(dataset.labels):,} rows are held out.")
    return dataset


def _read(path: Path, request: Request) -> Examples:
    return Examples.gather(path, read_file(path, request))


def _idx_file(folder: Path, name: str) -> Path:
    for path in (folder / f"{name}.gz", folder / name):
        if path.exists():
            return path
    raise PriorloopError(f"data.root: {folder} must hold {', '.join(FASHION_ARCHIVES)}, gzipped or not.")
