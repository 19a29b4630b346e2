"""A stack of jobs, built and ready to learn its stream."""

import dataclasses
import logging
import time
from collections.abc import Sequence
from typing import Self

from torch import nn

from priorloop.data.dataset import Dataset
from priorloop.experiment import build, state
from priorloop.settings import Settings
from priorloop.storage.checkpoint import Checkpoint, Record
from priorloop.training.bare import learn_stream

log = logging.getLogger(__name__)


class Assembly:
    """`origin` is the model that all go on from, and `resumed` their own checkpoints."""

    def __init__(
        self,
        stack: Sequence[Settings],
        dataset: Dataset,
        origin: Checkpoint | None = None,
        resumed: Sequence[Checkpoint] = (),
        module: nn.Module | None = None,
        records: Sequence[Record] = (),
    ) -> None:
        self.stack, self.device = stack, build.choose_device(stack[0])
        self.stream = build.build_stream(stack, dataset.to(self.device), origin)
        scenario = self.stream.scenario
        blueprint = build.blueprint_for(stack[0], schema := scenario.dataset.schema, module)
        self.room = build.members_that_fit(stack[0], blueprint, schema, self.stream)
        """How many such jobs the free memory holds."""
        self.learner = build.build_learner(stack, blueprint, self.device, bool(origin), bool(scenario.heads))
        if stored := resumed or ([origin] * len(stack) if origin else []):
            kept = state.restore(self.learner, schema, stored)
            self.stream.memory = kept if self.stream.replay else None
        self.records = [checkpoint.record for checkpoint in resumed] or list(records) or [Record() for _ in stack]
        self.start = self.learner.minibatches - (origin.minibatches if origin else 0)

    def announce(self) -> Self:
        """Say how a module's layers are treated."""
        for line in self.learner.treatment():
            log.info(line)
        return self

    def learn_bare(self) -> Checkpoint:
        """Take one new job through its stream, with nothing watching."""
        started = time.perf_counter()
        learn_stream(self.learner, self.stream, self.stack[0].recipe["hopeless_loss"])
        return self.checkpoint(0, self.stream.length, time.perf_counter() - started)

    def checkpoint(self, job: int, done: int, seconds: float) -> Checkpoint:
        """Once `done` minibatches have been learnt, in so many `seconds`."""
        record, finished = self.records[job], done == self.stream.length
        record.train_seconds = seconds
        if finished and "schedule" not in record.scores:
            record.scores |= {
                "stack_size": len(self.stack),
                "device": self.device.type,
                "schedule": [dataclasses.asdict(stage) for stage in self.stream.stages],
            }
            record.scores |= {"treatment": treatment} if (treatment := self.learner.treatment()) else {}
        return state.snapshot(self.learner, state.Place.in_stream(self.stream), job, self.stack[job], record, finished)
