"""Refusing a file that would damage the model in silence. `data.allow` confirms that it is meant."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.data.encoders import Cells, TableEncoder
from priorloop.data.encoders.cells import BLANK
from priorloop.data.history import ENOUGH_VALUES, History, fingerprint, usual_ranges
from priorloop.data.schema import Schema
from priorloop.errors import AlreadyLearntError, PriorloopError, some_of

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
    found = _moved_numbers(history, numbers) | _moved_words(encoder, cells, rows)
    moves = {encoder.columns[index].name: how for index, how in found.items()}
    if moves and (labels is not None or 2 * len(moves) <= len(encoder.columns)):
        first, *others = moves
        raise PriorloopError(
            f"{source}, column {first!r}: {moves[first]}"
            + (f", and others have moved too ({some_of(others)})" if others else "")
            + ". Restore its unit or spelling, leave it out with data.ignore=, or confirm with data.allow=moved."
        )


def _moved_numbers(history: History, numbers: NDArray[Any]) -> dict[int, str]:
    """Most of a column's values lie far off, or most of those that are not 0 are of another size."""
    low, high, small, large = history.ranges.numpy()
    new_low, new_high, new_small, new_large = usual_ranges(numbers, outer_share=0.15)
    margin = (high - low) / 2
    shifted = ((new_low > high + margin) | (new_high < low - margin)) & (high > low)
    rescaled = ((new_small > 1.5 * large) | (1.5 * new_large < small)) & (large > small)
    spans = np.where(shifted, [low, high, new_low, new_high], [small, large, new_small, new_large])
    how = "it was {:.4g} to {:.4g}, and is now {:.4g} to {:.4g}"
    return {index: how.format(*spans[:, index]) for index in np.flatnonzero(shifted | rescaled).tolist()}


def _moved_words(encoder: TableEncoder, cells: Cells, rows: NDArray[np.bool_]) -> dict[int, str]:
    """A column of a few categories now holds hardly any of them."""
    moves = {}
    for (index, _), (codes, vocabulary) in cells.words.items():
        known = encoder.flags.get((index, ""), {}).keys() - {BLANK}
        if encoder.columns[index].kind == "categories" and 1 < len(known) <= FEW_CATEGORIES:
            counts = np.bincount(codes[rows], minlength=len(vocabulary))
            new = [code for code, word in enumerate(vocabulary) if counts[code] and word and word not in known]
            if counts[new].sum() > 0.9 * counts.sum():
                moves[index] = (
                    f"it held {some_of(sorted(known), 3)}, and now {some_of((vocabulary[code] for code in new), 3)}"
                )
    return moves


def check_new_classes(source: object, classes: Sequence[str], before: int, history: History, moments: Tensor) -> None:
    """Refuse a new label whose rows cannot be told from a known class's, as after a renaming.

    Two classes' distance is the mean over inputs of (difference of means)²/variance, less its share from chance.
    A match must be far closer than known classes are to each other, and have the rows to show it.
    """
    old = history.with_moments(torch.zeros_like(moments)).moments
    if not old.numel():
        return
    known = (old[:, 0, 0] >= ENOUGH_VALUES).nonzero().flatten()
    arrived = [each for each in range(before, len(classes)) if moments[each, 0, 0] >= 5]
    for new in arrived if len(known) else ():
        gaps, chance = _gaps(moments[new], old[known])
        closest = int((distances := gaps.nanmean(1) - chance).argmin())
        between, between_chance = _gaps(old[known[closest]], old[known])
        others = (between.nanmean(1) - between_chance)[known != known[closest]]
        usual = others.median() if len(others) else 0.2
        alike = distances[closest] < 0.05 * usual + 1.5 * chance[closest]
        if alike and chance[closest] < usual and gaps[closest].nan_to_num().max() < 0.25 + 25 * chance[closest]:
            name, other = classes[new], classes[int(known[closest])]
            raise PriorloopError(
                f"{source}: the new label {name!r} has rows like those of {other!r}. If it is that class, give "
                f'data.rename="{{{name!r}: {other!r}}}". If it is another, confirm with data.allow=new_labels.'
            )


def _gaps(one: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """From moments: each input's squared standardised gap, NaN where it never varies, and what chance gives."""
    (count, total, squares), (counts, totals, all_squares) = one, others.unbind(1)
    variance = (squares + all_squares) / (count + counts) - ((total + totals) / (count + counts)).square()
    gaps = (total / count - totals / counts).square() / torch.where(variance > 1e-9, variance, torch.nan)
    return gaps, 1 / count[0] + 1 / counts[:, 0]
