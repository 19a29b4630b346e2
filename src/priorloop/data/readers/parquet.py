"""A Parquet file, or a folder of them as Spark and pandas write it."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset

from priorloop.data.readers.chunk import Chunk, Request, check_size, rows_per_chunk
from priorloop.data.readers.columns import select_columns


def read_parquet(path: Path, request: Request) -> Iterator[Chunk]:
    parts = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    fields = parts.schema
    check_size(path, (parts.count_rows() if request.whole else 1, len(fields)))
    index = [name for name in (fields.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]
    selection, row = select_columns(path, fields.names, request, skip=index), 1
    # A scanner of all the parts reads ahead without limit.
    for part in parts.get_fragments():
        for group in part.split_by_row_group():
            for batch in group.to_batches(fields, batch_size=rows_per_chunk(len(fields)), use_threads=False):
                if len(batch):
                    yield selection.chunk(path, pa.Table.from_batches([batch]), range(row, row + len(batch)))
                    row += len(batch)
