"""One `Trainer.fit` for a stack of jobs."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence

from lightning.pytorch import Callback
from torch import nn

from priorloop.data.dataset import Dataset
from priorloop.devices import computing
from priorloop.errors import DivergenceError, PriorloopError
from priorloop.experiment import build, state
from priorloop.experiment.trainer import Watchers, trainer_for
from priorloop.settings import Settings
from priorloop.storage.checkpoint import Checkpoint, Record
from priorloop.training.checkpointer import Checkpointer
from priorloop.training.datamodule import TaskStreamDataModule
from priorloop.training.graph import GraphedStep
from priorloop.training.guard import AllDivergedError, DivergenceGuard
from priorloop.training.module import ContinualModule
from priorloop.training.progress import Progress
from priorloop.training.recorder import Recorder
from priorloop.training.recursion import PriorRecursionCallback
from priorloop.training.stopwatch import Stopwatch
from priorloop.training.transitions import TaskSwitchCallback

log = logging.getLogger(__name__)

COST_POINTS = 100
LONGEST_STRETCH = 20


class Fit:
    """Builds a stack's objects. `origin` is the model that all go on from, and `resumed` their own checkpoints."""

    def __init__(
        self,
        stack: Sequence[Settings],
        dataset: Dataset,
        origin: Checkpoint | None = None,
        resumed: Sequence[Checkpoint] = (),
        module: nn.Module | None = None,
        watchers: Watchers | None = None,
        records: Sequence[Record] = (),
    ) -> None:
        self.stack, trainer = stack, stack[0].config["trainer"]
        self.watchers = watchers or Watchers.of(
            *(build.make(f"trainer.{key}", trainer[key]) if trainer.get(key) else () for key in ("callbacks", "logger"))
        )
        self.device = build.choose_device(stack[0])
        self.stream = build.build_stream(stack, dataset.to(self.device), origin)
        scenario = self.stream.scenario
        blueprint = build.blueprint_for(stack[0], schema := scenario.dataset.schema, module)
        build.members_that_fit(stack[0], blueprint, schema, self.stream)
        self.learner = build.build_learner(stack, blueprint, self.device, bool(origin), bool(scenario.heads))
        if stored := resumed or ([origin] * len(stack) if origin else []):
            kept = state.restore(self.learner, schema, stored)
            self.stream.memory = kept if self.stream.replay else None
        self.records = [checkpoint.record for checkpoint in resumed] or list(records) or [Record() for _ in stack]
        self.start = self.learner.minibatches - (origin.minibatches if origin else 0)
        self.guard = DivergenceGuard(stack[0].recipe["hopeless_loss"])
        self.stopwatch = Stopwatch(self.device, self.records[0].train_seconds)

    def run(
        self,
        save: Callable[[int, Checkpoint], None] | None = None,
        on_evaluation: Callable[[Record], None] | None = None,
        evaluate: bool = True,
        progress: bool = False,
    ) -> list[Checkpoint | DivergenceError]:
        """Train to the end of the stream. `save` gets each member's checkpoints along the way."""
        config, recipe, stream = self.stack[0].config, self.stack[0].recipe, self.stream
        callbacks: list[Callback] = [self.stopwatch, PriorRecursionCallback(), TaskSwitchCallback(stream), self.guard]
        for line in self.learner.treatment():
            log.info(line)
        evaluations, by_file = recipe["evaluations"], bool(recipe.get("task_per_file"))
        recorder = Recorder(stream, self.records, self.stopwatch, self.learner, evaluations, on_evaluation, by_file)
        if evaluate:
            callbacks.append(recorder)
        if progress:
            callbacks.append(Progress(stream, self.start, self.records))
        if save:

            def save_members(done: int) -> None:
                for member in range(len(self.stack)):
                    if isinstance(outcome := self._outcome(member, done), Checkpoint):
                        save(member, outcome)

            callbacks.append(
                Checkpointer(save_members, config["checkpoint_seconds"], stream.length, self.guard, self.stopwatch)
            )

        graph = GraphedStep(self.learner) if config["cuda_graph"] else None
        module = ContinualModule(self.learner, max(1, stream.length // COST_POINTS), graph, any(self.watchers))
        singly = recipe["recursion"] == "minibatch" or any(self.watchers) or not config["checkpoint_seconds"]
        data = TaskStreamDataModule(stream, self.start, 1 if singly else LONGEST_STRETCH, recorder.stops)
        with (
            computing(
                self.learner.network.members * stream.largest_minibatch * self.learner.network.multiplications(),
                self.device.type,
            ),
            trainer_for(config["trainer"], self.device, callbacks, self.watchers) as trainer,
            contextlib.suppress(AllDivergedError),
        ):
            trainer.fit(module, datamodule=data)
            if self.learner.tasks < stream.earlier_tasks + len(stream.stages):
                raise PriorloopError("a callback stopped the run before its last task had ended.")
        return [self._outcome(member, stream.length) for member in range(len(self.stack))]

    def _outcome(self, member: int, done: int) -> Checkpoint | DivergenceError:
        if member in self.guard.diverged:
            return DivergenceError(self.guard.diverged[member])
        record = self.records[member]
        record.train_seconds = self.stopwatch.seconds
        if done == self.stream.length and "schedule" not in record.scores:
            record.scores |= {
                "stack_size": len(self.stack),
                "device": self.device.type,
                "schedule": [dataclasses.asdict(stage) for stage in self.stream.stages],
            }
            record.scores |= {"treatment": treatment} if (treatment := self.learner.treatment()) else {}
        return state.snapshot(
            self.learner,
            state.Place.in_stream(self.stream),
            member,
            self.stack[member],
            record,
            done == self.stream.length,
        )
