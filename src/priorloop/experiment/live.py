"""A model that stays built, and learns examples as they come. It needs no Trainer."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.batch import Batch
from priorloop.data.dataset import Dataset
from priorloop.data.encoders import Cells, Encoder, Style, first_encoder
from priorloop.data.encoders.table import LEADING_ROWS
from priorloop.data.labels import UNKNOWN, Classes, log_weights
from priorloop.data.readers import Chunk, Options, Request
from priorloop.data.readers.chunk import gather_any
from priorloop.data.schema import Schema, request_for
from priorloop.data.stream import PREVIEWED_EXAMPLES, Sample, evenly
from priorloop.devices import computing
from priorloop.errors import DivergenceError, PriorloopError
from priorloop.experiment import build, state
from priorloop.experiment.single_rows import SingleRows
from priorloop.methods import Learner
from priorloop.posteriors import FeaturePosterior, Posterior
from priorloop.randomness import CPU
from priorloop.settings import Settings
from priorloop.storage.checkpoint import Checkpoint, Record
from priorloop.training.bare import learn_stream

ABSORBED_ROWS = 250
SURE_TO_FIT = 2**24
"""Asking what memory is free takes as long as building a model of fewer bytes."""
WHOLE_FILE_ROWS = 1000
"""A first call with so many rows shows which columns are ids."""


class Live:
    """Each call to `learn` is a task, as each file is on the command line. An error changes nothing.

    A few examples show neither a column's kind nor its scale. So until it has LEADING_ROWS, it keeps them, and
    starts afresh from all of them at each call. They are in no checkpoint. Texts or photos alone need none of this.
    """

    schema: Schema
    learner: Learner
    has_class_gaussians: bool

    def __init__(self, settings: Settings, options: Options, origin: Checkpoint | None = None) -> None:
        if "model" in settings.config or settings.recipe["schedule"].get("cumulative"):
            raise PriorloopError("only the MLP's methods that keep no old data can learn live. Use priorloop.train.")
        self.settings, self.options = settings, options
        self.counts: list[int] = []
        """By class, the examples learnt."""
        self._leading: list[Chunk] | None = None if origin else []
        self._exact = bool(settings.recipe.get("closed_form"))
        self._source: object = None
        self._unsolved: list[Batch] | None = None
        """While a closed form has examples that it has not solved for, the sample of them that it will judge."""
        self._memory: Sample | None = None
        if origin:
            self._build(origin.schema.under(options), origin)
            self._start_counting(origin.seen_classes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A built learner holds functions and views, so a copy is built anew."""
        return (
            Live,
            (self.settings, self.options, self.checkpoint() if self.started else None),
            {"_leading": self._leading},
        )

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
    def reading(self) -> Options:
        """While the kinds are open, no cell can be called a slip."""
        return self.options if self.settled else self.options.allowing("strays")

    def with_settings(self, settings: Settings, options: Options) -> "Live":
        if self._leading is None:
            return Live(settings, options, self.checkpoint())
        other = Live(settings, options)
        other.learn(gather_any(self._leading))
        return other

    def request(self, labelled: bool) -> Request:
        """While the kinds are open, a column that is left out for now is still read."""
        request = request_for(self.schema if self.started else None, labelled, self.options)
        if not self._leading:
            return request
        return replace(request, columns=self._leading[-1].column_names, open_but_for=self._leading[0].passed_over)

    def start_from(self, dataset: Dataset) -> None:
        """Learn a first task that has been through an `Intake`."""
        self._build(dataset.schema, None)
        self._start_counting([])
        self._leading, counts, self.counts = None, self.counts, []
        self._drive(dataset)
        self.counts, self._seen = counts, set(dataset.labels.unique().tolist())

    def learn(self, chunk: Chunk) -> None:
        if self._leading is None:
            self.learn_cells(chunk, *self.schema.encoder.study(chunk, self.options))
            return
        # The caller may reuse its array.
        leading = [*self._leading, copy.deepcopy(chunk) if len(chunk) < LEADING_ROWS else chunk]
        whole, fresh, options = gather_any(leading), Live(self.settings, self.options), self.reading
        style = Style(**self.settings.recipe["style"])
        encoder = first_encoder(whole, style, options, whole=len(whole) >= WHOLE_FILE_ROWS)
        fresh.schema = Schema(encoder, label=options.label or "label")
        fresh._start_counting([])
        fresh.learn_cells(whole, *encoder.study(whole, options))
        unsettled = len(whole) < LEADING_ROWS and (fresh.schema.columns or not fresh.schema.embedded)
        vars(self).update(vars(fresh), _leading=leading if unsettled else None)

    def learn_cells(self, chunk: Chunk, encoder: Encoder, cells: Cells) -> None:
        """For a caller that has had `encoder` study the chunk. Only its labels are read."""
        earlier, before = self.schema, self.checkpoint() if self.started and not self._exact else None
        labels, classes = self._number(chunk)
        if self._source != chunk.source:
            self.schema = replace(earlier, history=earlier.history.streamed(self._source, self.counts))
        if chunk.label_type != earlier.label_type:
            self.schema = self.schema.with_classes(earlier.classes, chunk)
        grown = encoder.grown_by(cells)
        if grown is not self.schema.encoder or classes is not self.schema.classes:
            schema = replace(self.schema.with_classes(classes, chunk), encoder=grown)
            if not self.started or (schema.width, len(classes)) != (self.schema.width, len(self.counts)):
                self._build(schema, before or (self.checkpoint() if self.started else None))
            self.schema = schema
        try:
            if len(labels) == 1 and (by_row := self._rows):
                by_row.add(by_row.features_of(grown, cells), labels[0])
            elif self._exact:
                self._absorb(grown.encode(cells), labels)
            else:
                self._drive(Dataset.of_one_task(grown.encode(cells), torch.tensor(labels), self.schema))
        except DivergenceError:
            if before:
                self._build(earlier, before)
            raise
        self.counts += [0] * (len(classes) - len(self.counts))
        for label in labels:
            self.counts[label] += 1
        self._seen.update(labels)
        self._source = chunk.source

    def look_up(self, labels: Sequence[str]) -> list[int]:
        """Each label's class, or UNKNOWN. A known one's number never changes, so it is remembered."""
        if not self._numbers.keys() >= set(labels):
            found = Classes(self.schema.classes, self.options).numbers(labels)
            self._numbers |= {label: number for label, number in found.items() if number != UNKNOWN}
        return [self._numbers.get(label, UNKNOWN) for label in labels]

    def choices(self, cells: Cells) -> NDArray[np.intp]:
        """Each example's likeliest class, under the mean weights."""
        if len(cells.numbers) == 1 and (rows := self._rows) and not self.settings.config.get("class_weight"):
            return np.array([rows.scores(rows.features_of(self.schema.encoder, cells)).argmax()])
        return np.asarray(self._logits(cells, tempered=False).argmax(1))

    def probabilities(self, cells: Cells) -> NDArray[np.float64]:
        """(examples, classes), with no sampling."""
        logits = self._logits(cells, tempered=True)
        odds: NDArray[np.float64] = np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64)
        return odds / odds.sum(1, keepdims=True)  # type: ignore[no-any-return]

    def checkpoint(self, record: Record | None = None, finished: bool = True) -> Checkpoint:
        self._solved()
        self.learner.tasks = max(1, self.learner.tasks)  # a closed form counts none
        history = self.schema.history.streamed(self._source, self.counts)
        place = state.Place(replace(self.schema, history=history), self.seen_classes, None, self._memory)
        return state.snapshot(self.learner, place, 0, self.settings, record or Record(), finished)

    def _start_counting(self, seen: Sequence[int]) -> None:
        counts = self.schema.history.counts
        self.counts, self._seen = counts + [0] * (len(self.schema.classes) - len(counts)), set(seen)
        self._numbers: dict[str, int] = {}

    def _number(self, chunk: Chunk) -> tuple[list[int], list[str]]:
        """The labels' numbers, and the classes with any new ones."""
        assert chunk.labels is not None
        if UNKNOWN not in (labels := self.look_up(chunk.labels)):
            return labels, self.schema.classes
        classes = Classes(self.schema.classes, self.options)
        return classes.learn(chunk).tolist(), classes.names

    def _build(self, schema: Schema, origin: Checkpoint | None) -> None:
        blueprint = build.blueprint_for(self.settings, schema)
        if not self._exact or blueprint.footprint(0, 0) > SURE_TO_FIT:
            build.members_that_fit(self.settings, blueprint, schema)
        learner = build.build_learner([self.settings], blueprint, CPU, goes_on=origin is not None)
        self._memory = state.restore(learner, schema, [origin]) if origin else None
        self.has_class_gaussians = origin is None or origin.has_class_gaussians
        learner.network.go_live(self.learner.network if self.started and schema.width == self.schema.width else None)
        self.learner, self.schema = learner, schema
        self._work = learner.network.members * learner.network.multiplications()
        self._rows = SingleRows.of(learner.network)

    def _logits(self, cells: Cells, tempered: bool) -> NDArray[Any]:
        weights = self.settings.config.get("class_weight")
        if len(cells.numbers) == 1 and (rows := self._rows):
            logits = rows.logits(rows.features_of(self.schema.encoder, cells))[None]
        else:
            with computing(len(cells.numbers) * self._work):
                network, inputs = self._solved(), self.schema.encoder.encode(cells).T[None]
                logits = (network.tempered if tempered or weights else network.answer)(inputs)[0, :, 0].T.numpy()
        return logits + log_weights(weights, self.schema.classes, self.counts, strict=False) if weights else logits

    def _absorb(self, inputs: Tensor, labels: list[int]) -> None:
        """A closed form needs no steps, and no solving until it is asked something."""
        network, count, size = self.learner.network, len(labels), max(ABSORBED_ROWS, self.settings.config["batch_size"])
        assert isinstance(network, FeaturePosterior)
        pieces, numbers = math.ceil(count / size), torch.tensor(labels)
        with computing(min(size, count) * self._work):
            for rows in (slice(count * each // pieces, count * (each + 1) // pieces) for each in range(pieces)):
                network.add(*self._columns(inputs[rows], numbers[rows]))
        self._unsolved = self._unsolved or []
        if network.judges_sample:
            chosen, one = evenly(count, PREVIEWED_EXAMPLES), torch.ones(())
            self._unsolved.append(
                Batch(*self._columns(inputs[chosen], numbers[chosen]), None, one, one, count / len(chosen))
            )
            if sum(batch.size for batch in self._unsolved) >= 2 * PREVIEWED_EXAMPLES:
                self._solved()

    def _columns(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return inputs.T[None], torch.nn.functional.one_hot(labels, len(self.schema.classes)).T[None].float()

    def _solved(self) -> Posterior:
        network = self.learner.network
        if self._unsolved is not None and isinstance(network, FeaturePosterior):
            with computing(self._work * PREVIEWED_EXAMPLES):
                network.solve(self._unsolved)
            self._unsolved = None
        return network

    def _drive(self, dataset: Dataset) -> None:
        stream = build.build_stream([self.settings], dataset, self, class_weight=None)  # it judges nothing
        stream.memory = self._memory
        learn_stream(self.learner, stream, self.settings.recipe["hopeless_loss"])
        self._memory = stream.memory
