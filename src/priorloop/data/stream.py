"""The stream of minibatches. Any minibatch follows from its number, so a run can resume anywhere."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from priorloop.batch import PASS_ROWS, Batch
from priorloop.data.competition import Competition
from priorloop.data.scenarios import Curriculum, Task
from priorloop.data.schedule import Schedule
from priorloop.randomness import Randomness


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


class Stream:
    """Serves minibatches, on the device that holds the data."""

    def __init__(
        self,
        curriculum: Curriculum,
        schedule: Schedule,
        seeds: Sequence[int],
        replay: int = 0,
        blind_to_tasks: bool = False,
        earlier_tasks: int = 0,
        earlier_classes: Sequence[int] = (),
    ) -> None:
        self.curriculum = curriculum
        self.tasks = curriculum.tasks
        self.schedule = schedule
        self.replay = replay
        self.blind_to_tasks = blind_to_tasks
        self.earlier_tasks = earlier_tasks
        self.memory: Sample | None = None
        self.stages = schedule.stages([len(task.split.train) for task in self.tasks])

        self._inputs, self._labels = curriculum.dataset.inputs, curriculum.dataset.labels
        self.device = self._inputs.device
        self._randomness = Randomness(seeds)  # on the CPU, so that a run can resume on another device
        self._epoch: tuple[int, int] | None = None
        self._orders: list[Tensor] = []
        classes = len(curriculum.dataset.schema.classes)
        self._class_numbers = torch.arange(classes, device=self.device)[:, None]
        self.competition = Competition(curriculum, earlier_classes, old_examples=bool(replay) or schedule.cumulative)

    @property
    def length(self) -> int:
        return self.stages[-1].stop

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
                self._arrivals = self.competition.arrivals(task, self._labels[self._orders[-1]])
        pieces = []
        for each, order in zip(pool, self._orders, strict=True):
            start, stop = (order.shape[1] * edge // stage.batches_per_epoch for edge in (index, index + 1))
            pieces.append(self._fetch(each, order[:, start:stop]))
        if self.memory is not None:
            self._randomness.seek("recall", self.earlier_tasks + task, position.in_task)
            pieces.append(self._recall(self.memory, stage.batch_size))
        remaining = (stage.stop - position.number) / (stage.stop - stage.start)
        mask = self.competition.when_learning[task]
        if self.blind_to_tasks:
            mask = self.competition.when_judging[task] if epoch else self.competition.met_so_far(self._arrivals, stop)
        return self._batch(*_join(pieces), mask, stage.examples, remaining)

    def training_pass(self, task: int) -> Iterator[Batch]:
        """A task's training examples, once each."""
        return self._pass(self.tasks[task], self.tasks[task].split.train, self.competition.when_learning[task])

    def evaluation_pass(self, task: Task, rows: Tensor, learning: int) -> Iterator[Batch]:
        """Some of a task's rows, as judged while task number `learning` is being learnt."""
        return self._pass(task, rows, self.competition.when_judging[learning])

    def keep_examples(self, task: int) -> None:
        """Add `replay` of a task's examples to the memory."""
        if self.replay:
            rows = self.tasks[task].split.train
            choice = self._randomness.seek("keep", self.earlier_tasks + task).permutation(len(rows)).to(self.device)
            pieces = [] if self.memory is None else [self.memory]
            self.memory = _join([*pieces, self._fetch(self.tasks[task], rows[choice[:, : self.replay]])])

    def _order(self, rows: Tensor) -> Tensor:
        return rows[self._randomness.permutation(len(rows)).to(self.device)] if self.schedule.shuffle else rows[None]

    def _fetch(self, task: Task, rows: Tensor) -> Sample:
        flat = rows.flatten()
        inputs = self._inputs.index_select(0, flat).view(*rows.shape, self._inputs.shape[1])
        return Sample(task.view(inputs), self._labels.index_select(0, flat).view_as(rows))

    def _recall(self, memory: Sample, count: int) -> Sample:
        members, kept = memory.labels.shape
        choice = (self._randomness.uniform(min(count, kept)) * kept).long().clamp_(max=kept - 1).to(self.device)
        member = torch.arange(members, device=self.device)[:, None]
        return Sample(memory.inputs[member, choice], memory.labels[member, choice])

    def _pass(self, task: Task, rows: Tensor, mask: Tensor | None) -> Iterator[Batch]:
        for piece in rows.split(PASS_ROWS):
            yield self._batch(*self._fetch(task, piece[None]), mask, len(rows), remaining=0)

    def _batch(self, inputs: Tensor, labels: Tensor, mask: Tensor | None, task_size: int, remaining: float) -> Batch:
        return Batch(
            inputs.mT,
            (labels[:, None] == self._class_numbers).to(inputs.dtype),
            self.competition.within_heads(mask, labels),
            inputs.new_full((), task_size),
            inputs.new_full((), remaining),
        )


def _join(pieces: Sequence[Sample]) -> Sample:
    """Concatenate samples, of which some may be shared by all members."""
    if len(pieces) == 1:
        return pieces[0]
    members = max(len(tensor) for piece in pieces for tensor in piece)
    fields = zip(*pieces, strict=True)
    return Sample(*(torch.cat([each.expand(members, *each.shape[1:]) for each in field], 1) for field in fields))
