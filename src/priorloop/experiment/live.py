"""A model that stays built, and learns examples as they come. It needs no Trainer."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.batch import Batch
from priorloop.data.dataset import Dataset, Split
from priorloop.data.encoders import Cells, Encoder, Style, first_encoder
from priorloop.data.encoders.table import LEADING_ROWS
from priorloop.data.labels import Classes, log_weights
from priorloop.data.readers import Chunk, Options, Request
from priorloop.data.readers.chunk import gather_any
from priorloop.data.schema import Schema
from priorloop.data.stream import Sample
from priorloop.devices import threads_for
from priorloop.errors import DivergenceError, PriorloopError
from priorloop.experiment import build, state
from priorloop.randomness import CPU
from priorloop.settings import Settings
from priorloop.storage.checkpoint import Checkpoint, Record

_UNUSED = torch.zeros(())


class Live:
    """Each call to `learn` is a task, as each file is on the command line. An error changes nothing.

    A few examples show neither a column's kind nor its scale. So until it has LEADING_ROWS, it keeps them, and
    starts afresh from all of them at each call. They are in no checkpoint.
    """

    def __init__(self, settings: Settings, options: Options, origin: Checkpoint | None = None) -> None:
        if "model" in settings.config or settings.recipe["schedule"].get("cumulative"):
            raise PriorloopError("only the MLP's methods that keep no old data can learn live. Use priorloop.train.")
        self.settings, self.options = settings, options
        self.counts: list[int] = []
        """By class, the examples learnt."""
        self._leading: list[Chunk] | None = None if origin else []
        self._exact = bool(settings.recipe.get("closed_form"))
        self._unsolved = False
        self._memory: Sample | None = None
        if origin:
            self._build(origin.schema.under(options), origin)
            self._start_counting(origin.seen_classes)

    @property
    def started(self) -> bool:
        return bool(self.counts)

    @property
    def settled(self) -> bool:
        """Whether the columns' kinds are final."""
        return self._leading is None

    @property
    def tasks(self) -> int:
        return self.learner.tasks

    @property
    def seen_classes(self) -> list[int]:
        return sorted(self._seen)

    @property
    def has_class_gaussians(self) -> bool:
        return self._rehearsable

    def request(self, labelled: bool) -> Request:
        if self._leading is None:
            return self.schema.request(labelled, self.options)
        if not self._leading:
            return Request.of_first(labelled, self.options)
        first = self._leading[0]
        return replace(
            self.schema.request(labelled, self.options), columns=first.features.column_names if first.named else None
        )

    def start_from(self, dataset: Dataset) -> None:
        """Learn a first task that has been through an `Intake`."""
        self._build(dataset.schema, None)
        self._start_counting([])
        self._leading, self._seen = None, set()
        self._drive(dataset)
        self._seen = set(dataset.labels.unique().tolist())

    def learn(self, chunk: Chunk) -> None:
        if self._leading is None:
            self.learn_cells(chunk, *self.schema.encoder.study(chunk, self.options))
            return
        whole = gather_any(leading := [*self._leading, chunk])
        fresh = Live(self.settings, self.options)
        encoder = first_encoder(whole, Style(**self.settings.recipe["source"]["style"]), self.options)
        fresh.schema = Schema(encoder, label=self.options.label or "label", label_type=chunk.label_type)
        fresh._start_counting([])
        fresh.learn_cells(whole, *encoder.study(whole, self.options))
        vars(self).update(vars(fresh), _leading=copy.deepcopy(leading) if len(whole) < LEADING_ROWS else None)

    def learn_cells(self, chunk: Chunk, encoder: Encoder, cells: Cells) -> None:
        """For a caller that has had `encoder` study the chunk. Only its labels are read."""
        before = None if self._exact else self._copy()
        labels, classes = self._number(chunk)
        grown = encoder.grown_by(cells)
        if grown is not self.schema.encoder or classes is not self.schema.classes:
            schema = replace(self.schema, encoder=grown, classes=classes)
            if not self.started or (schema.width, len(classes)) != (self.schema.width, len(self.counts)):
                self._build(schema, self.checkpoint() if self.started else None)
            self.schema = schema
        inputs, numbers = grown.encode(cells), torch.from_numpy(labels)
        try:
            if self._exact:
                self._absorb(inputs, numbers)
            else:
                rows = torch.arange(len(labels))
                self._drive(Dataset(inputs, numbers, [Split(rows, rows[:0], rows[:0])], self.schema))
        except DivergenceError:
            vars(self).update(vars(before))
            raise
        self.counts += [0] * (len(classes) - len(self.counts))
        for label in labels.tolist():
            self.counts[label] += 1
            self._seen.add(label)
        self._source = chunk.source

    def logits(self, cells: Cells, tempered: bool) -> Tensor:
        """(examples, classes), under the mean weights. Only `tempered` ones make probabilities."""
        self._solve()
        network, weights = self.learner.network, self.settings.config.get("class_weight")
        inputs = self.schema.encoder.encode(cells).T[None]
        with threads_for(len(cells.numbers) * self._work), torch.autocast("cpu", enabled=False):
            logits = (network.tempered if tempered or weights else network.answer)(inputs)[0, :, 0].T
        return logits + torch.tensor(log_weights(weights, self.schema.classes, self.counts)) if weights else logits

    def checkpoint(self, record: Record | None = None, finished: bool = True) -> Checkpoint:
        self._solve()
        history = self.schema.history.streamed(self._source, self.counts)
        place = state.Place(replace(self.schema, history=history), self.seen_classes, None, self._memory)
        return state.snapshot(self.learner, place, 0, self.settings, record or Record(), finished)

    def _start_counting(self, seen: Sequence[int]) -> None:
        counts = self.schema.history.counts
        self.counts, self._seen = counts + [0] * (len(self.schema.classes) - len(counts)), set(seen)
        self._numbers: dict[str, int] = {}
        self._source: object = None

    def _number(self, chunk: Chunk) -> tuple[NDArray[np.int64], list[str]]:
        """The labels' numbers, and the classes with any new ones."""
        assert chunk.labels is not None
        if self._numbers.keys() >= set(chunk.labels):
            return np.array([self._numbers[label] for label in chunk.labels]), self.schema.classes
        classes = Classes(self.schema.classes, self.options)
        labels = classes.learn(chunk)
        known = len(self.schema.classes)
        self._numbers |= {label: int(n) for label, n in zip(chunk.labels, labels, strict=True) if n < known}
        return labels, classes.names if len(classes.names) > known else self.schema.classes

    def _build(self, schema: Schema, origin: Checkpoint | None) -> None:
        blueprint = build.blueprint_for(self.settings, schema)
        build.members_that_fit(self.settings, blueprint, schema)
        learner = build.build_learner([self.settings], blueprint, CPU, goes_on=origin is not None)
        self._memory = state.restore(learner, schema, [origin]) if origin else None
        self._rehearsable = origin is None or origin.has_class_gaussians
        self.learner, self.schema = learner, schema
        self._work = learner.network.members * learner.network.multiplications()
        self._classes = torch.eye(len(schema.classes))

    def _copy(self) -> "Live":
        other = copy.copy(self)
        other.learner = copy.deepcopy(self.learner) if self.started else None  # type: ignore[assignment]
        return other

    def _absorb(self, inputs: Tensor, labels: Tensor) -> None:
        """A closed form needs no steps, and no solving until it is asked something."""
        size, learner = self.settings.config["batch_size"], self.learner
        pieces = -(-len(labels) // size)
        with threads_for(min(size, len(labels)) * self._work), torch.autocast("cpu", enabled=False):
            for piece in range(pieces):
                rows = slice(len(labels) * piece // pieces, len(labels) * (piece + 1) // pieces)
                batch = Batch(inputs[rows].T[None], self._classes[labels[rows]].T[None], None, _UNUSED, _UNUSED)
                learner.absorb([batch])
        self._unsolved = True

    def _solve(self) -> None:
        if self._unsolved:
            with threads_for(self._work**1.5):
                self.learner.update.finish_task(self.learner.network)
            self._unsolved = False

    def _drive(self, dataset: Dataset) -> None:
        """What the Trainer's callbacks do for a task."""
        learner, stream = self.learner, build.build_stream([self.settings], dataset, self)
        stream.memory, losses = self._memory, []
        with threads_for(stream.largest_minibatch * self._work), torch.autocast("cpu", enabled=False):
            learner.begin_task(stream.stages[0].examples, stream.preview(0))
            for position in stream.positions():
                losses += learner.learn(batch := stream.minibatch(position))
                if learner.recursion == "minibatch":
                    learner.absorb([batch])
            if not (
                torch.stack(losses).max() < self.settings.recipe["hopeless_loss"]
                and learner.network.theta.isfinite().all()
            ):
                raise DivergenceError(learner.minibatches)
            if learner.recursion != "minibatch":
                learner.absorb(stream.training_pass(0))
            learner.end_task()
        stream.keep_examples(0)
        self._memory = stream.memory
