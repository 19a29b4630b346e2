"""CSV and TSV, as spreadsheets and people write them."""

import contextlib
import csv
import io
import itertools
import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from priorloop.data.readers.chunk import Chunk, Request, check_values, open_binary, rows_per_chunk, tidy
from priorloop.data.readers.columns import column_key, select_columns, without_remarks
from priorloop.errors import PriorloopError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 30
# 1,234 could have a thousands separator, so it alone does not prove a decimal comma.
_DECIMAL_COMMA = re.compile(r"[-+−]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}


def read_delimited(path: Path, request: Request) -> Iterator[Chunk]:
    with io.TextIOWrapper(open_binary(path), encoding="utf-8-sig", newline="") as file:
        separator, header, header_row = _find_header(path, file, request)
        selection = select_columns(path, header, request)
        records = _records(path, file, separator, header, header_row)
        if request.labelled and request.columns is None:
            opening = list(itertools.islice(records, rows_per_chunk(len(header))))
            selection = without_remarks(path, selection, [record for _, record in opening])
            records = itertools.chain(opening, records)
        pick = operator.itemgetter(*selection.features)
        decimal_comma, labels, label_counts = False, None, Counter[str]()
        while block := list(itertools.islice(records, rows_per_chunk(len(header)))):
            rows = [row for row, _ in block]
            cells = [pick(record) for _, record in block]
            if len(selection.features) == 1:
                cells = [(cell,) for cell in cells]
            features = None if decimal_comma else _parse_all(cells)
            if features is None:
                decimal_comma = decimal_comma or (separator != "," and _has_decimal_comma(cells))
                features = _parse_each(path, cells, rows, selection.names, decimal_comma)
            if selection.label is not None:
                labels = [tidy(record[selection.label]) for _, record in block]
                label_counts.update(labels)
            yield check_values(path, Chunk(features, labels, selection.names), rows)
        if labels and label_counts[labels[-1]] == 1:
            _check_last_label(path, file.buffer, rows[-1], labels[-1], label_counts)


def _check_last_label(path: Path, file: IO[bytes], row: int, label: str, labels: Iterable[str]) -> None:
    """A file that was cut off within its last label would otherwise gain a class."""
    file.seek(-len(label.encode()), io.SEEK_END)
    if file.read() == label.encode() and any(other != label and other.startswith(label) for other in labels):
        raise PriorloopError(f"{path}, row {row}: the label {label!r} looks cut short. If it is whole, end the line.")


def _find_header(path: Path, file: IO[str], request: Request) -> tuple[str, list[str], int]:
    """Choose the line and separator that show most of the wanted names, then most fields.

    That passes over titles and export details. The file is left just before the first row of data.
    """
    wanted = {column_key(name) for name in (request.label, *(request.columns or ()))}
    rows = {separator: _opening_rows(file, separator) for separator in SEPARATORS}
    candidates = [(separator, record, line) for separator in rows for line, record in rows[separator]]
    if not candidates:
        raise PriorloopError(f"{path}: the file is empty.")
    separator, header, line = max(
        candidates, key=lambda each: (len(wanted.intersection(map(column_key, each[1]))), len(each[1]))
    )
    if request.columns is None and not request.labelled:  # columns go by position, so a header is optional
        data = (number for number, record in rows[separator] if number <= line and _is_data(path, record))
        if first := next(data, None):
            header, line = [str(position) for position in range(len(header))], first - 1
    file.seek(0)
    for _ in range(line):
        next(file)
    return separator, header, line


def _opening_rows(file: IO[str], separator: str) -> list[tuple[int, list[str]]]:
    """The first rows that are not blank, by line number and without their trailing empty fields."""
    file.seek(0)
    reader, rows = (
        csv.reader(itertools.islice(file, HEADER_WITHIN_LINES), delimiter=separator, skipinitialspace=True),
        [],
    )
    with contextlib.suppress(csv.Error):  # with the wrong separator, a wide row is one overlong field
        for record in reader:
            while record and not record[-1].strip():
                record.pop()
            rows += [(reader.line_num, record)] if record else []
    return rows


def _is_data(path: Path, record: Sequence[str]) -> bool:
    """Whether a row is mostly numbers, other than the 0, 1, 2... that pandas writes as names."""
    numbers = [cell for cell in record if re.fullmatch(r"[-+−]?[\d.,]+(e[-+]?\d+)?", cell.strip().lower())]
    counting = numbers == [str(position) for position in range(len(numbers))]
    if counting and len(numbers) == len(record) <= 3:
        raise PriorloopError(f"{path}: its first row, {', '.join(record)}, may be a header or data. Add column names.")
    return not counting and 2 * len(numbers) >= len(record)


def _records(
    path: Path, file: IO[str], separator: str, header: Sequence[str], header_row: int
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number."""
    width = len(header)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    for record in reader:
        if not any(map(str.strip, record)):
            continue
        row = header_row + reader.line_num
        if len(record) < width or any(map(str.strip, record[width:])):
            raise PriorloopError(
                f"{path}, row {row}: {len(record)} fields where the header names {width}. "
                "The row is cut short, has a stray separator, or is not part of the table."
            )
        yield row, record


def _parse_all(cells: Sequence[Sequence[str]]) -> NDArray[np.float64] | None:
    try:
        return np.array(cells, dtype=np.float64)
    except ValueError:
        return None


def _has_decimal_comma(cells: Sequence[Sequence[str]]) -> bool:
    return any(_DECIMAL_COMMA.fullmatch(cell.strip()) for record in cells for cell in record)


def _parse_each(
    path: Path, cells: Sequence[Sequence[str]], rows: Sequence[int], names: Sequence[str], decimal_comma: bool
) -> NDArray[np.float64]:
    """The slow path, which knows more spellings and names the cell that is not a number."""

    def parse(cell: str, row: int, name: str) -> float:
        text = cell.strip().lower().replace("−", "-")
        if decimal_comma:
            text = text.replace(".", "?").replace(",", ".")
        try:
            return _TRUTH_VALUES[text] if text in _TRUTH_VALUES else float(text)
        except ValueError:
            raise PriorloopError(f"{path}, row {row}, column {name!r}: {_complaint(cell)}") from None

    return np.array(
        [
            [parse(cell, row, name) for cell, name in zip(record, names, strict=True)]
            for record, row in zip(cells, rows, strict=True)
        ]
    )


def _complaint(cell: str) -> str:
    if not cell.strip():
        return "the cell is empty. Fill it in, or remove the row."
    if re.fullmatch(r"[-+\d.,\s]*\d[.,\s]\d[\d.,\s]*", cell):
        return f"{cell!r} is ambiguous. Save numbers with a decimal point and no thousands separators."
    return f"{cell[:40]!r} is not a number. Correct it, or train without the column (data.ignore=)."
