"""Refusing a file that would damage the model in silence. `data.allow` confirms that it is meant."""

import logging
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.data.encoders import Cells, TableEncoder
from priorloop.data.encoders.cells import BLANK, Words
from priorloop.data.history import ENOUGH_VALUES, History, fingerprint, liveliness, usual_ranges
from priorloop.data.schema import Schema
from priorloop.errors import AlreadyLearntError, PriorloopError, some_of

log = logging.getLogger(__name__)

FEW_CATEGORIES = 50
ENOUGH_ROWS = 30
"""A model that has learnt fewer does not know its columns' ranges."""


def check_repeats(source: object, history: History, hashes: NDArray[np.uint64]) -> None:
    digest, witnesses = fingerprint(hashes)
    for earlier in history.updates if len(hashes) >= ENOUGH_VALUES else ():
        when = f"{earlier.source}, learnt on {earlier.date}, which would count twice"
        if digest == earlier.digest:
            raise AlreadyLearntError(
                f"{source}: these are the rows of {when}. Skip it, or confirm with data.allow=repeats."
            )
        if witnesses and earlier.witnesses and np.isin(np.array(earlier.witnesses, np.uint64), hashes).mean() > 0.7:
            raise PriorloopError(
                f"{source}: it holds the rows of {when}. Remove them, train a new model on this file alone, "
                "or confirm with data.allow=repeats."
            )


def check_moves(source: object, schema: Schema, cells: Cells, labels: NDArray[np.int64] | None = None) -> None:
    """Refuse a column that has moved wholesale, as after a change of unit.

    Only rows of well-known classes count, since a new class may lie anywhere. Without labels, a move of most
    columns means unfamiliar examples, and their uncertainty says so.
    """
    history, encoder = schema.history, schema.encoder
    if not isinstance(encoder, TableEncoder) or not history.ranges.numel() or sum(history.counts) < ENOUGH_ROWS:
        return
    familiar = np.flatnonzero(np.array(history.counts) >= max(ENOUGH_VALUES, 0.02 * sum(history.counts)))
    rows = np.ones(len(cells.numbers), bool) if labels is None else np.isin(labels, familiar)
    if rows.sum() < ENOUGH_VALUES:
        return
    numbers = cells.numbers if rows.all() else cells.numbers[rows]
    found = _moved_numbers(history, numbers) | _moved_words(encoder, history, cells, rows)
    found |= _lost_zeros(encoder, history, numbers)
    # A column that is constant within each file, such as the month's, is meant to move.
    filled, varied = history.ranges.numpy()[4:]
    moves = {encoder.columns[index].name: how for index, how in found.items() if varied[index]}
    emptied = (encoder.columns[index] for index in np.flatnonzero((filled > 0.5) & (liveliness(cells)[0] == 0)))
    if len(rows) >= ENOUGH_ROWS and (names := [column.name for column in emptied if column.kind != "ignored"]):
        log.warning(f"{source}: these columns were mostly filled, and are now all blank or 0: {some_of(names)}.")
    if moves and (labels is not None or 2 * len(moves) <= len(encoder.columns)):
        first, *others = moves
        raise PriorloopError(
            f"{source}, column {first!r}: {moves[first]}"
            + (f", and others have moved too ({some_of(others)})" if others else "")
            + ". Restore its unit or spelling, leave it out with data.ignore=, or confirm with data.allow=moved."
        )


def _moved_numbers(history: History, numbers: NDArray[Any]) -> dict[int, str]:
    """Most of a column's values lie far off, or most of those that are not 0 are of another size."""
    low, high, small, large = history.ranges.numpy()[:4]
    new_low, new_high, new_small, new_large = usual_ranges(numbers, outer_share=0.15)
    margin = (high - low) / 2
    shifted = ((new_low > high + margin) | (new_high < low - margin)) & (high > low)
    rescaled = ((new_small > 1.5 * large) | (1.5 * new_large < small)) & (large > small)
    spans = np.where(shifted, [low, high, new_low, new_high], [small, large, new_small, new_large])
    how = "it was {:.4g} to {:.4g}, and is now {:.4g} to {:.4g}"
    return {index: how.format(*spans[:, index]) for index in np.flatnonzero(shifted | rescaled).tolist()}


def _lost_zeros(encoder: TableEncoder, history: History, numbers: NDArray[Any]) -> dict[int, str]:
    """A column had zeros and no gaps, and now has gaps and no zeros, as when a spreadsheet shows 0 as a dash."""
    zeros_due = (1 - history.ranges.numpy()[4]) * len(numbers)
    gaps = np.isnan(numbers).sum(0)
    suspects = (zeros_due >= 5) & (gaps >= zeros_due / 2) & (gaps < len(numbers)) & ~(numbers == 0).any(0)
    return {
        index: "it had zeros, and now has blanks or dashes in their place"
        for index in np.flatnonzero(suspects).tolist()
        if BLANK not in encoder.flags.get((index, ""), ())
    }


def _moved_words(encoder: TableEncoder, history: History, cells: Cells, rows: NDArray[np.bool_]) -> dict[int, str]:
    """A column of a few categories, which came again and again, now holds hardly any of them."""
    moves, few = {}, min(FEW_CATEGORIES, sum(history.counts) / 3)
    for (index, _), (codes, vocabulary) in cells.words.items():
        known = encoder.flags.get((index, ""), {}).keys() - {BLANK}
        if encoder.columns[index].kind == "categories" and 1 < len(known) <= few - len(encoder.met_once.get(index, ())):
            counts = Words(codes[rows], vocabulary).counts()
            new = [code for code, word in enumerate(vocabulary) if counts[code] and word and word not in known]
            if counts[new].sum() > 0.9 * counts.sum():
                moves[index] = (
                    f"it held {some_of(sorted(known), 3)}, and now {some_of((vocabulary[code] for code in new), 3)}"
                )
    return moves


def check_new_classes(source: object, schema: Schema, before: int, history: History, moments: Tensor) -> None:
    """Refuse a new label whose rows cannot be told from a known class's, as after a renaming.

    `moments` are the file's. Classes from number `before` on are new in it.
    """
    if not history.moments.numel() or len(schema.classes) == before:
        return
    old, compared = (
        history.with_moments(torch.zeros_like(moments)).moments,
        torch.ones(moments.shape[2], dtype=torch.bool),
    )
    if isinstance(schema.encoder, TableEncoder):
        compared[schema.encoder.inputs_of_dates()] = False
    old, moments = old[:, :, compared], moments[:, :, compared]
    known, present = (each[:, 0, :1].sum(1) >= least for each, least in ((old, ENOUGH_VALUES), (moments, 5)))
    # What the classes that are in both have moved by is drift, which a renamed one shares.
    means = [each[known & present, 1] / each[known & present, 0] for each in (moments, old)]
    drifts = [torch.zeros(()), (means[0] - means[1]).nanmean(0).nan_to_num()]

    # Over a pretrained model's hundreds of outputs, chance evens out, and true classes can lie close.
    slack = 0.0 if schema.embedded else 1.5

    def twins(labels: list[int], drift: Tensor) -> dict[str, str]:
        found = {
            label: _twin(moments[label], old[known], drift, slack) for label in labels if present[label] and known.any()
        }
        pairs = ((label, int(known.nonzero()[twin])) for label, twin in found.items() if twin is not None)
        return {schema.classes[label]: schema.classes[twin] for label, twin in pairs if label != twin}

    for drift in drifts:
        if renamed := twins(list(range(before, len(schema.classes))), drift):
            name, other = next(iter(renamed.items()))
            raise PriorloopError(
                f"{source}: the new label {name!r} has rows like those of {other!r}. If it is that class, give "
                f'data.rename="{twins(list(range(before)), drifts[0]) | renamed}". '
                "If it is another, confirm with data.allow=new_labels."
            )


def _twin(one: Tensor, known: Tensor, drift: Tensor, slack: float) -> int | None:
    """The known class that is far closer than known classes are to each other, if there are the rows to show it.

    A distance is the mean over inputs of (difference of means)²/variance, less its share from chance, of which
    `slack` times as much again is allowed.
    """
    gaps, chance = _gaps(one, known, drift)
    closest = int((distances := gaps.nanmean(1) - chance).argmin())
    between, between_chance = _gaps(known[closest], known, torch.zeros(()))
    others = (between.nanmean(1) - between_chance)[torch.arange(len(known)) != closest]
    usual, noise = others.median() if len(others) else 0.2, chance[closest]
    alike = distances[closest] < 0.05 * usual + slack * noise and gaps[closest].nan_to_num().max() < 0.25 + 25 * noise
    return closest if alike and noise < usual else None


def _gaps(one: Tensor, others: Tensor, drift: Tensor) -> tuple[Tensor, Tensor]:
    """From moments: each input's squared standardised gap, NaN where it never varies, and what chance gives."""
    (count, total, squares), (counts, totals, all_squares) = one, others.unbind(1)
    variance = (squares + all_squares) / (count + counts) - ((total + totals) / (count + counts)).square()
    # Classes need not drift by quite the same, so half as much again is allowed.
    apart = ((total / count - drift - totals / counts).abs() - drift.abs() / 2).clamp(min=0)
    gaps = apart.square() / torch.where(variance > 1e-9, variance, torch.nan)
    return gaps, 1 / count[0] + 1 / counts[:, 0]
