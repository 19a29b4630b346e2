"""From a run's files to its data set: each is understood, checked against what the model knows, and described."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.data import checks
from priorloop.data.dataset import MAX_HOLDOUT, Dataset, Inputs, Split, encode_all, hold_out
from priorloop.data.encoders import Cells, Style, TableEncoder, first_encoder
from priorloop.data.history import liveliness, row_hashes, usual_ranges
from priorloop.data.labels import UNKNOWN, Classes
from priorloop.data.readers import Chunk, Options, Request
from priorloop.data.readers.chunk import rows_per_chunk
from priorloop.data.schema import Schema, request_for
from priorloop.errors import PriorloopError, some_of


@dataclass(frozen=True)
class _File:
    source: object
    cells: Cells
    labels: NDArray[np.int64]
    classes_before: int

    def hold_out(self, share: float, among: NDArray[np.int64] | slice = slice(None)) -> NDArray[np.bool_]:
        """The copies of a text or a picture stay on one side, where a table's rows may repeat by nature."""
        if not (share and self.cells.embedded):
            return hold_out(self.labels[among], share)
        hashes = self.cells.embedded.hashes[among]
        hashes = np.where(hashes == 0, np.arange(len(hashes), dtype=np.uint64), hashes)  # 0 is for no text
        _, first, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
        held, originals = np.zeros(len(hashes), bool), np.sort(first)
        held[originals] = hold_out(self.labels[among][originals], share)
        return held[first[copy_of]]


class Intake:
    """Takes training files in order, and then test files.

    `schema` is that of the model being updated, or a data set's own. Published data sets are not `checked`.
    """

    def __init__(self, schema: Schema | None, options: Options, style: Style, checked: bool = True) -> None:
        self._schema = schema and schema.under(options)
        self.options, self.style, self.checked = options, style, checked
        self.classes = Classes(schema.classes if schema else (), options)
        self.notes: list[str] = []
        self._train: list[_File] = []
        self._test: list[_File] = []
        if options.kinds and schema:
            raise PriorloopError("data.kinds would change nothing, since a model's first file settles its columns.")
        if options.ignore and schema and not self.request(True).columns:
            raise PriorloopError("data.ignore would change nothing, since this model has no named columns.")

    @classmethod
    def of_one(cls, chunk: Chunk, schema: Schema | None, options: Options, style: dict[str, Any]) -> Dataset:
        """One task, with no rows held out."""
        intake = cls(schema, options, Style(**style))
        intake.add_training(chunk)
        return intake.dataset()

    @property
    def schema(self) -> Schema:
        assert self._schema is not None
        return self._schema

    def request(self, labelled: bool) -> Request:
        return request_for(self._schema, labelled, self.options)

    def add_training(self, chunk: Chunk) -> None:
        earlier, known = self._schema or self._first_schema(chunk), len(self.classes.names)
        labels = self.classes.learn(chunk)
        encoder, cells = earlier.encoder.study(chunk, self.options)
        encoder = encoder.grown_by(cells)
        history, hashes = earlier.history, None
        if self.checked:
            hashes = row_hashes(cells, labels)
            if "repeats" not in self.options.allow:
                checks.check_repeats(chunk.source, history, hashes)
            if "moved" not in self.options.allow:
                checks.check_moves(chunk.source, earlier, cells, labels)
            if isinstance(encoder, TableEncoder):
                history = history.with_ranges(np.vstack([usual_ranges(cells.numbers, 0.01), liveliness(cells)]))
        history = history.after(chunk.source, labels, hashes)
        self._schema = replace(earlier.with_classes(list(self.classes.names), chunk), encoder=encoder, history=history)
        self._train.append(_File(chunk.source, cells, labels, known))
        self.notes += self._describe(chunk, earlier, known) if self.checked else []

    def add_test(self, chunk: Chunk) -> None:
        if ((labels := self.classes.look_up(chunk)) == UNKNOWN).all():
            raise PriorloopError(f"{chunk.source}: none of its labels ({some_of(chunk.labels or ())}) has been learnt.")
        cells = self.schema.encoder.read(chunk, self.options)
        if self.checked and "moved" not in self.options.allow:
            checks.check_moves(chunk.source, self.schema, cells)
        self._test.append(_File(chunk.source, cells, labels, 0))

    def dataset(self, validation: float = 0, holdout: float = 0) -> Dataset:
        """There is a test file for each training file, one for all, or none, when `holdout` of each serves."""
        files, schema = [*self._train, *self._test], self.schema
        inputs = encode_all(files[0].source, schema.encoder, [file.cells for file in files])
        labels = torch.from_numpy(np.concatenate([file.labels for file in files]))
        rows = torch.arange(len(labels)).split([len(file.labels) for file in files])
        splits, history, held_out = [], schema.history, False
        for index, (file, own) in enumerate(zip(self._train, rows, strict=False)):
            if self.checked:
                moments = _moments(inputs, labels, own, len(schema.classes), schema.width)
                if "new_labels" not in self.options.allow:
                    checks.check_new_classes(file.source, schema, file.classes_before, history, moments)
                history = history.with_moments(moments)
            if self._test:
                test = rows[len(self._train) + index % len(self._test)]
            elif (held := file.hold_out(min(holdout, MAX_HOLDOUT / len(own)))).any():
                own, test, held_out = own[~held], own[held], True
            else:
                test = own[:: 1 + len(own) // MAX_HOLDOUT]
                self.notes += [f"{file.source}: no rows are held out, so its scores flatter the model."] * bool(holdout)
            tuning = file.hold_out(validation, (own - rows[index][0]).numpy())
            splits.append(Split(own[~tuning], own[tuning], test))
        return Dataset(inputs, labels, splits, replace(schema, history=history), held_out, self.notes)

    def _first_schema(self, chunk: Chunk) -> Schema:
        if self.options.ignore and not chunk.named:
            raise PriorloopError(f"data.ignore would change nothing, since {chunk.source} has no named columns.")
        return Schema(first_encoder(chunk, self.style, self.options), label=self.options.label or "label")

    def _describe(self, chunk: Chunk, earlier: Schema, known: int) -> list[str]:
        encoder, classes, counts = self.schema.encoder, self.classes, Counter(self._train[-1].labels.tolist())
        shares = some_of(
            (f"{classes.names[number][:40]} ({count:,})" for number, count in counts.most_common()), 10, 60
        )
        lines, left_out = [f"{chunk.source}: {len(chunk):,} examples of {shares}."], list(chunk.passed_over)
        if (embedding := self.schema.embedding) and not known:
            lines.append(f"Encoder: {embedding.name}.")
        if known and (new := classes.names[known:]):
            lines.append(f"New classes: {some_of(new, len(new))}.")
        if classes.respelt:
            lines.append(
                f"Labels read as others: {some_of(f'{new} as {old}' for new, old in classes.respelt.items())}."
            )
            classes.respelt.clear()
        if isinstance(encoder, TableEncoder) and isinstance(earlier.encoder, TableEncoder):
            lines += encoder.news_since(earlier.encoder) if known else describe_columns(encoder)
            empty = {index: self._train[-1].cells.words.get((index, "")) for index in encoder.texts}
            lines += [
                f"Empty texts in {encoder.columns[index].name!r}, which count as missing: {words.counts().sum():,}."
                for index, words in empty.items()
                if words
            ]
            left_out += [] if known else list(encoder.left_out)
            left_out = [f"{name} ({encoder.left_out[name]})" if name in encoder.left_out else name for name in left_out]
        return ["\n  ".join([*lines, *([f"Left out: {some_of(left_out, 20, 60)}."] if left_out else [])])]


def describe_columns(encoder: TableEncoder, most: int = 8) -> list[str]:
    names: dict[str, list[str]] = {}
    for column in encoder.columns:
        names.setdefault(column.kind, []).append(column.name)
    return [f"{kind.capitalize()}: {some_of(each, most)}." for kind, each in names.items()]


def _moments(inputs: Inputs, labels: Tensor, rows: Tensor, classes: int, width: int) -> Tensor:
    """As `History.moments`, from an even sample of a large file's rows."""
    moments = torch.zeros(classes, 3, width, dtype=torch.float64)
    for block in rows[:: 1 + len(rows) // 50_000].split(rows_per_chunk(width)):
        values = inputs.index_select(0, block)[:, :-1].double()
        for power, total in enumerate(moments.unbind(1)):
            total.index_add_(0, labels[block], values**power)
    return moments
