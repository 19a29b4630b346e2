"""A table's columns of free text: which they are, and their inputs."""

import re
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import pyarrow as pa

from priorloop.data.encoders.source import ENOUGH_TO_JUDGE, Source
from priorloop.data.pretrained import Embedded, Embedding
from priorloop.data.readers import Chunk, Options
from priorloop.data.readers.columns import column_key
from priorloop.errors import PriorloopError

SAMPLED_CELLS = 300
_WORD = re.compile(r"[\u0e00-\u0eff]{1,5}|[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\W\d_]+")
"""Thai, Lao, Japanese and Chinese have no spaces, so a few of their letters count as a word."""


def text_columns(chunk: Chunk, options: Options) -> list[str]:
    """Those that the user names, and those of prose. Where a table has nothing else, names and titles are text too."""
    given = {column_key(name): kind for name, kind in options.kinds.items()}
    if options.encoder.name == "none" or not isinstance(table := chunk.features, pa.Table):
        if chunk.only_text or "text" in given.values():
            raise PriorloopError(f"{chunk.source}: text needs a pretrained model. Drop encoder=none, or the module.")
        return []
    sample = np.sort(np.random.default_rng(0).choice(len(table), min(len(table), SAMPLED_CELLS), replace=False))
    names, rows = table.column_names, table.take(sample)
    sources = [Source(chunk, name, column) for name, column in zip(names, rows.columns, strict=True)]
    found = [
        each.name
        for each in sources
        if chunk.only_text or given.get(column_key(each.name), "text" if _is_prose(each) else "") == "text"
    ]
    if found or (options.encoder.name == "auto" and not all(each.why_no_feature(each.kind()) for each in sources)):
        return found
    return [each.name for each in sources if column_key(each.name) not in given and _is_words(each)]


def _is_prose(source: Source) -> bool:
    """Categories repeat, and names and addresses are short and capitalised. Rare remarks are not worth a model."""
    if source.typed:
        return False
    cells = [cell[:300] for cell in source.texts.to_pylist() if cell]
    if 2 * len(cells) < len(source.texts) or not any(" " in cell or not cell.isascii() for cell in cells):
        return False
    distinct = len(set(cells))
    if distinct < min(0.8 * len(cells), SAMPLED_CELLS / 4):
        return False
    words = list(map(_WORD.findall, cells))
    uncapitalised = fmean(sum(not word.istitle() for word in each) for each in words)
    least = 2 if distinct >= ENOUGH_TO_JUDGE else 4
    return (uncapitalised >= least or fmean(map(len, words)) >= 6) and source.kind() == "categories"


def _is_words(source: Source) -> bool:
    cells = "" if source.typed else "".join(cell[:300] for cell in source.texts.to_pylist())
    return (
        sum(map(str.isalpha, cells)) > 0.6 * len(cells)
        and bool(source.why_no_feature(source.kind()))
        and not source.names_pictures()
    )


def embed_columns(embedding: Embedding, chunk: Chunk, sources: Sequence[Source | None], options: Options) -> Embedded:
    """Side by side, and together on the scale of one. An empty cell, or a column that is now ignored, is all 0."""
    inputs, hashes = np.zeros((len(chunk), len(sources), embedding.width), np.float32), np.zeros(len(chunk), np.uint64)
    for slot, source in enumerate(sources):
        if source and source.filled.any():
            distinct = source.texts.filter(source.filled).dictionary_encode()
            where = f"{chunk.source}, column {source.name!r}" if len(sources) > 1 else chunk.source
            found = embedding(where, distinct.dictionary.to_pylist(), options.encoder)
            rows = distinct.indices.to_numpy()
            inputs[source.filled, slot] = found.inputs[rows]
            hashes[source.filled] += found.hashes[rows] * np.uint64(2 * slot + 1)
    inputs /= np.float32(len(sources) ** 0.5)
    return Embedded(inputs.reshape(len(chunk), -1), hashes)
