"""Matching a table's header to the columns that are wanted."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from priorloop.data.readers.chunk import Request, check_size, tidy
from priorloop.errors import PriorloopError

log = logging.getLogger(__name__)

# What pandas calls a saved row index, which would leak the order of the rows into the features.
_ROW_INDEX = re.compile(r"|unnamed: \d+|__index_level_\d+__")


def column_key(name: str) -> str:
    return tidy(name).casefold()


@dataclass(frozen=True)
class Selection:
    """Where the features and the label lie in a row."""

    names: list[str]
    features: list[int]
    label: int | None


def select_columns(source: object, header: Sequence[str], request: Request) -> Selection:
    """Match names exactly where possible, and otherwise whatever their letter case."""
    names = [tidy(name) for name in header]
    keys = [column_key(name) for name in names]
    spellings = [(Counter(found), {name: i for i, name in enumerate(found)}) for found in (names, keys)]

    def find(name: str, remedy: str = "") -> int:
        for wanted, (counts, positions) in zip((tidy(name), column_key(name)), spellings, strict=True):
            if counts[wanted] > 1:
                raise PriorloopError(f"{source}: more than one column is named {name!r}.")
            if counts[wanted]:
                return positions[wanted]
        shown = ", ".join(name[:30] for name in names[:8]) + (", ..." if len(names) > 8 else "")
        raise PriorloopError(f"{source}: there is no column {name!r} among: {shown}.{remedy}")

    label = find(request.label, " Name the label's column with data.label=.") if request.labelled else None
    if request.columns is not None:
        features = [find(name) for name in request.columns]
    else:
        if "" in names[1:]:
            raise PriorloopError(f"{source}: column {names.index('', 1) + 1} has no name. Name it, or remove it.")
        skipped = {find(name, " Correct data.ignore.") for name in request.ignore}
        features = [
            find(name)
            for position, (name, key) in enumerate(zip(names, keys, strict=True))
            if position not in skipped and key != column_key(request.label) and not _ROW_INDEX.fullmatch(key)
        ]
    if not features:
        raise PriorloopError(f"{source}: there are no feature columns.")
    check_size(source, (1, len(features)))
    return Selection([names[position] for position in features], features, label)


def without_remarks(source: object, selection: Selection, records: Sequence[Sequence[str]]) -> Selection:
    """Leave out a column that only repeats one piece of text. Other text may matter, so it is refused later."""
    kept = {}
    for name, position in zip(selection.names, selection.features, strict=True):
        texts = {record[position].strip().lower() for record in records} - {""}
        if len(texts) == 1 and re.fullmatch(r"(?!true$|false$|nan$)\D+", texts.pop()):
            log.info(f"{source}: the column {name!r} holds a remark and no numbers, so it is not a feature.")
        else:
            kept[name] = position
    return Selection(list(kept), list(kept.values()), selection.label) if kept else selection
