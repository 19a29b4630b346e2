"""The stream of minibatches. Any minibatch follows from its number, so a run can resume anywhere."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from priorloop.batch import PASS_ROWS, Batch, Preview
from priorloop.data.augmentation import augment
from priorloop.data.labels import log_weights
from priorloop.data.masks import ClassMasks
from priorloop.data.scenarios import Scenario, Task
from priorloop.data.schedule import Schedule
from priorloop.errors import PriorloopError
from priorloop.randomness import Randomness

PREVIEWED_EXAMPLES = 1000


class Position(NamedTuple):
    """Where a minibatch lies in the run."""

    number: int
    task: int
    in_task: int
    last: bool
    """Whether it ends its task."""


class Sample(NamedTuple):
    """Examples as (members, examples, ...)."""

    inputs: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Repeatable:
    """Batches that are made afresh for each loop over them."""

    make: Callable[[], Iterator[Batch]]

    def __iter__(self) -> Iterator[Batch]:
        return self.make()


class Stream:
    """Serves minibatches, on the device that holds the data."""

    def __init__(
        self,
        scenario: Scenario,
        schedule: Schedule,
        seeds: Sequence[int],
        replay: int = 0,
        replay_total: int = 0,
        blind_to_tasks: bool = False,
        flip: bool = False,
        crop: int = 0,
        pass_rows: int = PASS_ROWS,
        absorbed_examples: int | None = None,
        class_weight: str | Mapping[str, float] | None = None,
        rehearsed: bool = False,
        earlier_tasks: int = 0,
        earlier_classes: Sequence[int] = (),
        earlier_counts: Sequence[int] = (),
    ) -> None:
        """The pass that ends a task takes at most `absorbed_examples`, spread evenly over it.

        `class_weight` acts when examples are judged. If old classes are `rehearsed`, they compete in every task.
        """
        if (flip or crop) and not scenario.dataset.schema.is_image:
            raise PriorloopError("flip and crop need images. For your own module, they are (channels, height, width).")
        self.flip, self.crop, self.pass_rows, self.absorbed_examples = flip, crop, pass_rows, absorbed_examples
        self.scenario = scenario
        self.tasks = scenario.tasks
        self.schedule = schedule
        self.replay, self.replay_is_total = replay or replay_total, bool(replay_total)
        self.blind_to_tasks = blind_to_tasks
        self.earlier_tasks = earlier_tasks
        self.memory: Sample | None = None

        self._inputs, self._labels = scenario.dataset.inputs, scenario.dataset.labels
        self.device = self._labels.device
        self._randomness = Randomness(seeds)  # on the CPU, so that a run can resume on another device
        self._epoch: tuple[int, int] | None = None
        self._orders: list[Tensor] = []
        classes = len(scenario.dataset.schema.classes)
        self._counts = torch.stack([self._labels[task.split.train].bincount(minlength=classes) for task in self.tasks])
        totals = self._counts.cumsum(0).cpu() + torch.tensor([*earlier_counts, *[0] * classes][:classes])
        shares = (self._counts.cpu() / totals.clamp(min=1)).amax(1).tolist()
        self.stages = schedule.stages([len(task.split.train) for task in self.tasks], shares)
        self._class_numbers = torch.arange(classes, device=self.device)[:, None]
        old_examples = bool(self.replay) or schedule.cumulative or rehearsed
        self.masks = ClassMasks(self._counts, scenario.heads, earlier_classes, old_examples)
        schema, self._offsets = scenario.dataset.schema, None
        if class_weight:
            offsets = log_weights(class_weight, schema.classes, schema.history.counts)
            self._offsets = torch.tensor(offsets, device=self.device)[None, :, None]

    @property
    def length(self) -> int:
        return self.stages[-1].stop

    @property
    def largest_minibatch(self) -> int:
        """In examples, without those that replay adds."""
        return max(min(stage.batch_size, stage.examples) for stage in self.stages)

    def positions(self, start: int = 0) -> Iterator[Position]:
        for task, stage in enumerate(self.stages):
            for number in range(max(start, stage.start), stage.stop):
                yield Position(number, task, number - stage.start, last=number + 1 == stage.stop)

    def minibatch(self, position: Position) -> Batch:
        task, stage = position.task, self.stages[position.task]
        epoch, index = divmod(position.in_task, stage.batches_per_epoch)
        pool = self.tasks[: task + 1] if self.schedule.cumulative else [self.tasks[task]]
        if self._epoch != (task, epoch):
            self._epoch = task, epoch
            self._randomness.seek("order", self.earlier_tasks + task, epoch)
            self._orders = [self._order(each.split.train) for each in pool]
            if self.blind_to_tasks:
                self._arrivals = self.masks.arrivals(task, self._labels[self._orders[-1]])
        pieces = []
        for each, order in zip(pool, self._orders, strict=True):
            start, stop = (order.shape[1] * edge // stage.batches_per_epoch for edge in (index, index + 1))
            pieces.append(self._fetch(each, order[:, start:stop], position.number))
        if self.memory is not None:
            self._randomness.seek("recall", self.earlier_tasks + task, position.in_task)
            pieces.append(self._recall(self.memory, stage.batch_size))
        remaining = (stage.stop - position.number) / (stage.stop - stage.start)
        mask = self.masks.when_learning[task]
        if self.blind_to_tasks:
            met = stage.examples * (index + 1) // stage.batches_per_epoch
            mask = self.masks.when_judging[task] if epoch else self.masks.met_so_far(self._arrivals, met)
        inputs, labels = _join(pieces)
        if self.flip or self.crop:
            inputs = self._augmented(
                inputs, self._randomness.seek("augment", self.earlier_tasks + task, position.in_task)
            )
        return self._batch(inputs, labels, mask, stage.examples, remaining)

    def preview(self, task: int) -> Preview:
        stage = self.stages[task]
        return Preview(self._counts[task], stage.stop - stage.start, self.training_pass(task, PREVIEWED_EXAMPLES))

    def training_pass(self, task: int, most: int | None = None) -> Iterable[Batch]:
        """A task's training examples, or a sample that stands for them."""
        rows = self.tasks[task].split.train
        sample = rows[evenly(len(rows), most or self.absorbed_examples or len(rows)).to(self.device)]
        size, weight = torch.tensor(float(len(rows)), device=self.device), len(rows) / len(sample)
        batches = functools.partial(self._pass, self.tasks[task], sample, self.masks.when_learning[task])
        return Repeatable(lambda: (batch._replace(task_size=size, weight=weight) for batch in batches()))

    def evaluation_pass(self, task: Task, rows: Tensor, learning: int) -> Iterator[Batch]:
        """Some of a task's rows, as judged while task number `learning` is being learnt, or with −1, before the run."""
        mask = self.masks.when_judging[learning] if learning >= 0 else self.masks.before_the_run
        if self._offsets is not None:
            mask = self._offsets if mask is None else mask + self._offsets
        return self._pass(task, rows, mask)

    def keep_examples(self, task: int) -> None:
        """Add `replay` of a task's examples to the memory, or give the task its share of a memory of that size."""
        if not self.replay:
            return
        rows, tasks = self.tasks[task].split.train, self.earlier_tasks + task
        rows = rows[self._randomness.seek("keep", tasks).permutation(len(rows)).to(self.device)]
        if self.replay_is_total:
            self.memory = self._shared_memory(self.tasks[task], rows, tasks)
        else:
            self.memory = self._memory_plus(self.tasks[task], rows)

    def _memory_plus(self, task: Task, rows: Tensor) -> Sample:
        new = self._fetch(task, rows[:, : self.replay])
        return new if self.memory is None else _join([self.memory, new])

    def _shared_memory(self, task: Task, rows: Tensor, earlier_tasks: int) -> Sample:
        """Every leading part of the memory is spread evenly over its tasks and classes, so the end is what goes."""
        joined = self._memory_plus(task, rows.gather(1, _classes_in_turn(self._labels[rows])))
        added = min(self.replay, rows.shape[1])
        turns = torch.cat([torch.arange(joined.labels.shape[1] - added) // max(1, earlier_tasks), torch.arange(added)])
        kept = turns.argsort(stable=True)[: self.replay].to(self.device)
        return Sample(*(each[:, kept] for each in joined))

    def _order(self, rows: Tensor) -> Tensor:
        return rows[self._randomness.permutation(len(rows)).to(self.device)] if self.schedule.shuffle else rows[None]

    def _fetch(self, task: Task, rows: Tensor, occasion: int = -1) -> Sample:
        flat = rows.flatten()
        if isinstance(self._inputs, Tensor):
            inputs = self._inputs.index_select(0, flat)
        else:  # a user's Dataset may transform its examples at random
            with self._randomness.seek("fetch", self.earlier_tasks, occasion, int(flat[0])).globally():
                inputs = self._inputs.index_select(0, flat)
        return Sample(
            task.view(inputs.view(*rows.shape, *inputs.shape[1:])), self._labels.index_select(0, flat).view_as(rows)
        )

    def _augmented(self, inputs: Tensor, randomness: Randomness) -> Tensor:
        images = self.scenario.dataset.schema.images
        changed = augment(images(inputs), self.flip, self.crop, randomness)
        inputs = inputs.expand(len(changed), *inputs.shape[1:]).contiguous()
        images(inputs).copy_(changed)
        return inputs

    def _recall(self, memory: Sample, count: int) -> Sample:
        members, kept = memory.labels.shape
        choice = (self._randomness.uniform(min(count, kept)) * kept).long().clamp_(max=kept - 1).to(self.device)
        member = torch.arange(members, device=self.device)[:, None]
        return Sample(memory.inputs[member, choice], memory.labels[member, choice])

    def _pass(self, task: Task, rows: Tensor, mask: Tensor | None) -> Iterator[Batch]:
        for piece in rows.split(self.pass_rows):
            yield self._batch(*self._fetch(task, piece[None]), mask, len(rows), remaining=0)

    def _batch(self, inputs: Tensor, labels: Tensor, mask: Tensor | None, task_size: int, remaining: float) -> Batch:
        return Batch(
            inputs.movedim(1, -1),
            (labels[:, None] == self._class_numbers).float(),
            self.masks.within_heads(mask, labels),
            torch.full((), float(task_size), device=self.device),
            torch.full((), float(remaining), device=self.device),
        )


def evenly(rows: int, most: int) -> Tensor:
    """At most so many places, spread over the rows."""
    return torch.arange(count := min(rows, most)) * rows // count


def _classes_in_turn(labels: Tensor) -> Tensor:
    """For (members, examples) labels, an order with every class's first example, then every second, and so on."""
    ordered, places = labels.sort(stable=True)
    ranks = torch.arange(labels.shape[1], device=labels.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).scatter_(1, places, ranks).argsort(stable=True)


def _join(pieces: Sequence[Sample]) -> Sample:
    """Concatenate samples, of which some may be shared by all members."""
    if len(pieces) == 1:
        return pieces[0]
    members = max(len(tensor) for piece in pieces for tensor in piece)
    fields = zip(*pieces, strict=True)
    return Sample(*(torch.cat([each.expand(members, *each.shape[1:]) for each in field], 1) for field in fields))
