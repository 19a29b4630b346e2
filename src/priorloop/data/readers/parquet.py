"""Parquet tables."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from priorloop.data.readers.chunk import Chunk, Request, check_size, check_values, label_text, rows_per_chunk
from priorloop.data.readers.columns import select_columns
from priorloop.errors import PriorloopError

_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)


def read_parquet(path: Path, request: Request) -> Iterator[Chunk]:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        fields = file.schema_arrow
        check_size(path, (file.metadata.num_rows, len(fields)))
        selection = select_columns(path, fields.names, request)
        for field in map(fields.field, selection.features):
            if not any(test(field.type) for test in _NUMERIC):
                raise PriorloopError(
                    f"{path}, column {field.name!r}: it holds {field.type}, not numbers. "
                    "Convert it, or train without it (data.ignore=)."
                )
        row = 1
        for table in file.iter_batches(rows_per_chunk(len(fields))):
            columns = [table[position].cast(pa.float64(), safe=False) for position in selection.features]
            features = np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])
            labels = None if selection.label is None else list(map(label_text, table[selection.label].to_pylist()))
            yield check_values(path, Chunk(features, labels, selection.names), range(row, row + len(table)))
            row += len(table)
