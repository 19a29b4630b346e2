"""Banking77 (Casanueva et al. 2020, CC BY 4.0) and CLINC150 (Larson et al. 2019, CC BY 3.0): short texts by intent."""

import json
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from priorloop.data.dataset import Dataset
from priorloop.data.download import download
from priorloop.data.readers import Chunk, Request, read_whole
from priorloop.data.readers.chunk import EncoderOptions
from priorloop.data.schema import Schema
from priorloop.data.sources import published
from priorloop.errors import PriorloopError

GITHUB = "https://raw.githubusercontent.com"
BANKING_ADDRESS = f"{GITHUB}/PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/"
BANKING_FILES = {
    "train.csv": "sha256:b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
    "test.csv": "sha256:d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
}
CLINC_ADDRESS = f"{GITHUB}/clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data/"
CLINC_FILES = {"data_full.json": "sha256:36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0"}


def banking77(schema: Schema | None, root: str | None, validation: float, encoder: EncoderOptions) -> Dataset:
    return published(*read_banking77(root), schema, validation, encoder)


def clinc150(schema: Schema | None, root: str | None, validation: float, encoder: EncoderOptions) -> Dataset:
    """Without the out-of-scope rows, which belong to no class, and the official validation rows."""
    return published(*read_clinc150(root, "train", "test"), schema, validation, encoder)


def read_banking77(root: str | None) -> tuple[Chunk, Chunk]:
    folder = Path(root) if root else download("Banking77", BANKING_ADDRESS, BANKING_FILES)
    train, test = (read_whole(_find(folder, name), Request(True, "category")) for name in BANKING_FILES)
    return replace(train, only_text=True), test


def read_clinc150(root: str | None, first: str, second: str) -> tuple[Chunk, Chunk]:
    """Two of the file's splits, such as "train" and "oos_test"."""
    path = _find(Path(root) if root else download("CLINC150", CLINC_ADDRESS, CLINC_FILES), *CLINC_FILES)

    def split(pairs: list[list[str]]) -> Chunk:
        texts, labels = zip(*pairs, strict=True)
        return Chunk(path, pa.table({"text": texts}), labels, named=True, only_text=True)

    try:
        splits = json.loads(path.read_bytes())
        return split(splits[first]), split(splits[second])
    except (ValueError, KeyError, TypeError):
        raise PriorloopError(f"{path} is damaged, or is not CLINC150's file.") from None


def _find(folder: Path, name: str) -> Path:
    """Its name may have a prefix, such as the data set's."""
    found = [folder / name] if (folder / name).exists() else list(folder.glob(f"*[-_]{name}"))
    if len(found) != 1:
        raise PriorloopError(f"data.root: {folder} must hold one {name}.")
    return found[0]
