"""CSV and TSV, as spreadsheets and people write them. Cells stay text, for the table's encoder to understand."""

import contextlib
import csv
import io
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from priorloop.data.readers.chunk import Chunk, Request, open_binary
from priorloop.data.readers.columns import column_key, select_columns
from priorloop.errors import PriorloopError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 30
BLOCK_BYTES = 2**22
_NUMBER = re.compile(r"[-+−]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum|합계|총계):?", re.IGNORECASE)


class Layout(NamedTuple):
    separator: str
    header: list[str]
    lines_before_data: int
    fields: int
    """In a row of data, which may end in empty ones."""
    named: bool
    spaced: bool
    """Whether a space follows each separator."""


def read_delimited(path: Path, request: Request) -> Iterator[Chunk]:
    with io.TextIOWrapper(open_binary(path), encoding=request.encoding, newline="") as file:
        layout = _find_layout(path, file, request)
    selection = select_columns(path, layout.header, request)
    label_counts, chunk = Counter[str](), None
    for table, rows in _blocks(path, layout, request.encoding):
        chunk = selection.chunk(path, table, rows, layout.named)
        label_counts.update(chunk.labels or ())
        yield chunk
    if chunk:
        _check_for_totals(chunk, [column[-1].as_py() for column in table.columns])
    if chunk and chunk.labels and label_counts[chunk.labels[-1]] == 1:
        _check_last_label(path, chunk.place(-1), chunk.labels[-1], label_counts)


def _blocks(path: Path, layout: Layout, encoding: str) -> Iterator[tuple[pa.Table, NDArray[np.intp]]]:
    """The rows that are not blank, with their numbers in the file."""
    misfits: list[Any] = []

    def pass_over_if_blank(row: Any) -> str:
        misfits.append(row)
        return "error" if row.text.replace(layout.separator, "").strip() else "skip"

    names, done = list(map(str, range(layout.fields))), 0
    options = (
        pyarrow.csv.ReadOptions(
            use_threads=False,  # or the rows have no numbers
            block_size=max(BLOCK_BYTES, 2000 * min(layout.fields, 50_000)),
            skip_rows=layout.lines_before_data,
            column_names=names,
            encoding=encoding,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=pass_over_if_blank,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    try:
        with _without_spaces(path, layout, encoding) if layout.spaced else open_binary(path) as file:
            for batch in pyarrow.csv.open_csv(file, *options):
                rows = layout.lines_before_data + 1 + done + np.arange(len(batch))
                rows += np.searchsorted([each.number - before for before, each in enumerate(misfits)], rows, "right")
                done += len(batch)
                table = pa.table([pc.utf8_trim_whitespace(column) for column in batch.columns], names)
                filled = np.array([pc.not_equal(column, "") for column in table.columns])
                if (beyond := filled[len(layout.header) :].any(0)).any():
                    raise _misfit(path, rows[beyond][0], layout.fields, layout)
                if (kept := filled.any(0)).any():
                    yield (table if kept.all() else table.filter(kept)), rows[kept]
    except pa.ArrowInvalid as error:
        if misfits and "columns" in str(error):
            raise _misfit(path, misfits[-1].number, misfits[-1].actual_columns, layout) from None
        raise UnicodeError if "UTF8" in str(error) else error from None


@contextlib.contextmanager
def _without_spaces(path: Path, layout: Layout, encoding: str) -> Iterator[IO[bytes]]:
    """Arrow takes a quote after a space for text."""
    with open_binary(path) as file, tempfile.TemporaryFile("w+", encoding=encoding, newline="") as copy:
        records = csv.reader(
            io.TextIOWrapper(file, encoding, newline=""), delimiter=layout.separator, skipinitialspace=True
        )
        csv.writer(copy, delimiter=layout.separator).writerows(records)
        copy.seek(0)
        yield cast(IO[bytes], copy.buffer)


def _misfit(path: Path, row: int, fields: int, layout: Layout) -> PriorloopError:
    return PriorloopError(
        f"{path}, row {row}: {fields} fields where the header names {len(layout.header)}. "
        "The row is cut short, has a stray separator, or is not part of the table."
    )


def _check_for_totals(chunk: Chunk, cells: Sequence[str]) -> None:
    words = [cell for cell in cells if cell and not _NUMBER.fullmatch(cell)]
    if words == list(cells[:1]) and _TOTAL.fullmatch(words[0]):
        raise PriorloopError(f"{chunk.place(-1)}: this is a row of totals, and no example. Remove it.")


def _check_last_label(path: Path, place: str, label: str, labels: Iterable[str]) -> None:
    """A file that was cut off within its last label would otherwise gain a class."""
    if any(other != label and other.startswith(label) for other in labels):
        with open_binary(path) as file:
            file.seek(-len(label.encode()), io.SEEK_END)
            if file.read() == label.encode():
                raise PriorloopError(f"{place}: the label {label!r} looks cut short. If it is whole, end the line.")


def _find_layout(path: Path, file: IO[str], request: Request) -> Layout:
    """Choose the line and separator that show most of the wanted names, then most fields. That passes over titles."""
    lines = [line.removeprefix("\ufeff") for line in itertools.islice(file, HEADER_WITHIN_LINES)]
    wanted = {column_key(name) for name in (request.label, *(request.columns or ()))}
    records = {separator: _records(lines, separator) for separator in SEPARATORS}
    candidates = [(separator, _trimmed(cells), line) for separator in records for line, cells in records[separator]]
    if not candidates:
        raise PriorloopError(f"{path}: the file is empty.")
    separator, header, line = max(
        candidates, key=lambda each: (len(wanted.intersection(map(column_key, each[1]))), len(each[1]))
    )
    named = request.columns is not None or request.labelled
    if not named:  # columns go by position, so a header is optional
        data = (number for number, cells in records[separator] if number <= line and _is_data(path, _trimmed(cells)))
        if first := next(data, None):
            header, line = [str(position) for position in range(len(header))], first - 1
    widths = Counter(len(cells) for number, cells in records[separator] if number > line)
    if not widths and len(lines) < HEADER_WITHIN_LINES:
        raise PriorloopError(f"{path}: the file has no rows of data.")
    fields = max(len(header), *(width for width, _ in widths.most_common(1)), 1)
    return Layout(separator, header, line, fields, named, f"{separator} " in lines[max(0, line - 1)])


def _records(lines: Sequence[str], separator: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, by line number."""
    reader, records = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    with contextlib.suppress(csv.Error):  # with the wrong separator, a wide row is one overlong field
        for cells in reader:
            records += [(reader.line_num, cells)] if _trimmed(cells) else []
    return records


def _trimmed(cells: list[str]) -> list[str]:
    return list(itertools.dropwhile(lambda cell: not cell.strip(), cells[::-1]))[::-1]


def _is_data(path: Path, cells: Sequence[str]) -> bool:
    """Whether a row is mostly numbers, other than the 0, 1, 2... that pandas writes as names."""
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell.strip())]
    counting = numbers == [str(position) for position in range(len(numbers))]
    if counting and len(numbers) == len(cells) <= 3:
        raise PriorloopError(f"{path}: its first row, {', '.join(cells)}, may be a header or data. Add column names.")
    return not counting and 2 * len(numbers) >= len(cells)
