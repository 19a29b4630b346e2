"""CSV output in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"(?![-+][\d.]*$)\s*[-=+@].|[\t\r]", re.DOTALL)


def as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula. -1 and + are left alone."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="replace")
