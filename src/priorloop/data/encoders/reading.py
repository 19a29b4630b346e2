"""Reading a table's columns as the kinds that they are known to be."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorloop.data.encoders import dates
from priorloop.data.encoders.cells import Cells, Column, Words, refuse_infinite
from priorloop.data.encoders.ramps import Ramp
from priorloop.data.encoders.source import CODE_REPEATS, Source
from priorloop.data.readers import Chunk, Options
from priorloop.errors import PriorloopError

_SHORT_TRUTH = {"1": 1.0, "y": 1.0, "t": 1.0, "0": 0.0, "n": 0.0, "f": 0.0}


class Learnt(NamedTuple):
    """What helps to read a column that a model knows."""

    wide_ramp: Ramp | None
    words: Collection[str]


def read_cells(
    chunk: Chunk, sources: dict[int, Source], columns: Sequence[Column], learnt: Sequence[Learnt], options: Options
) -> tuple[Cells, list[Column]]:
    """The cells of the columns that have `sources`, and what they show of those columns."""
    numbers, columns = np.full((len(chunk), len(columns)), np.nan, order="F"), list(columns)
    of_kind = {
        kind: {index: source for index, source in sources.items() if columns[index].kind == kind}
        for kind in ("numbers", "dates", "categories", "blank", "text")
    }
    words = {(index, ""): source.words() for index, source in (of_kind["categories"] | of_kind["blank"]).items()}
    words |= {
        (index, ""): source.words(~source.filled)
        for index, source in of_kind["text"].items()
        if not source.filled.all()
    }
    marks = set().union(*(source.spelt.proven_marks for source in of_kind["numbers"].values()))
    mark = {"point": ".", "comma": ","}.get(options.decimal or "", marks.pop() if len(marks) == 1 else None)
    for index, source in of_kind["numbers"].items():
        numbers[:, index], others = _numbers(source, mark, columns[index], learnt[index], options)
        if unit := source.spelt.unit:
            if (earlier := columns[index].unit or unit) != unit:
                raise PriorloopError(
                    f"{chunk.source}, column {source.name!r}: it was in {earlier}, and is now in {unit}. Convert it."
                )
            columns[index] = replace(columns[index], unit=unit)
        if columns[index].whole and (np.floor(numbers[:, index]) < numbers[:, index]).any():
            columns[index] = replace(columns[index], whole=False)
        words |= {(index, ""): others} if others.vocabulary else {}
    orders = {source.written.proven_order for source in of_kind["dates"].values()} - {None}
    order = options.day_first if options.day_first is not None else orders.pop() if len(orders) == 1 else None
    for index, source in of_kind["dates"].items():
        known = (source.written.proven_order, order, columns[index].day_first)
        columns[index] = replace(columns[index], day_first=next((each for each in known if each is not None), None))
        words |= {
            (index, cycle): each for cycle, each in _dates(source, columns[index], learnt[index], options).items()
        }
    refuse_infinite(chunk, numbers, [column.name for column in columns])
    return Cells(numbers, words), columns


def _numbers(
    source: Source, mark: str | None, column: Column, learnt: Learnt, options: Options
) -> tuple[NDArray[np.float64], Words]:
    ceiling = learnt.wide_ramp and max(-learnt.wide_ramp.floor, learnt.wide_ramp.ceiling)
    numbers = source.spelt.read(mark, ceiling or None, column.whole, source.cell)
    others = source.words(np.isnan(numbers))
    if truths := [_SHORT_TRUTH.get(word, np.nan) for word in others.vocabulary]:
        numbers = np.where(others.codes < 0, numbers, np.array(truths)[others.codes])
        others = others._replace(codes=np.where(np.isnan(numbers), others.codes, -1))
    if "strays" not in options.allow:
        _refuse_strays(source, others, ~np.isnan(numbers), learnt, "number")
    return numbers, others


def _dates(source: Source, column: Column, learnt: Learnt, options: Options) -> dict[str, Words]:
    if source.written.year_first and options.day_first is None:
        raise PriorloopError(
            f"{source.cell(int(source.written.understood.argmax()))} seems to start with its year. "
            "Write the years with four digits, or if it does not, give data.day_first=true or false."
        )
    places, understood = source.written.read(column.day_first, source.cell)
    if not understood.any():
        days = dates.days_of(source.spelt.readings["."])
        places, understood = dates.cycles(days, np.floor(24 * (days % 1) + 1e-6) % 24), ~np.isnan(days)
    others = source.words(~understood)
    if "strays" not in options.allow:
        _refuse_strays(source, others, understood, learnt, "date")
    return {"": others} | {cycle: Words(codes, list(map(str, range(24)))) for cycle, codes in places.items()}


def _refuse_strays(source: Source, others: Words, understood: NDArray[np.bool_], learnt: Learnt, kind: str) -> None:
    """Text that is no known code is a slip where it is rare, and a new spelling of the column where it is the rule."""
    counts = others.counts()
    new = [code for code, word in enumerate(others.vocabulary) if counts[code] and word and word not in learnt.words]
    respelt = counts[new].sum() > understood.sum()
    for code in (code for code in new if respelt or counts[code] < CODE_REPEATS):
        raise PriorloopError(
            f"{source.cell(int(np.argmax(others.codes == code)))} is not a {kind} like the column's others. "
            "Correct it, leave it blank, or see data.ignore and data.kinds."
        )
