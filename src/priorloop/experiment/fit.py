"""One `Trainer.fit` for a stack of jobs."""

import contextlib
from collections.abc import Callable

from lightning.pytorch import Callback

from priorloop.errors import DivergenceError, PriorloopError
from priorloop.experiment.assembly import Assembly
from priorloop.experiment.trainer import Watchers, trainer_for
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
from priorloop.training.turns import learning

COST_POINTS = 100
LONGEST_STRETCH = 20


class Fit(Assembly):
    """A stack under Lightning, which evaluates, saves, and lets some members diverge while the others train on."""

    def run(
        self,
        save: Callable[[int, Checkpoint], None] | None = None,
        on_evaluation: Callable[[Record], None] | None = None,
        evaluate: bool = True,
        progress: bool = False,
        watchers: Watchers | None = None,
    ) -> list[Checkpoint | DivergenceError]:
        """Train to the end of the stream. `save` gets each member's checkpoints along the way.

        The `watchers` take the place of those that the `trainer` keys name.
        """
        config, recipe, stream = self.stack[0].config, self.stack[0].recipe, self.stream
        watchers = watchers or Watchers.named_in(config["trainer"])
        guard, stopwatch = (
            DivergenceGuard(recipe["hopeless_loss"]),
            Stopwatch(self.device, self.records[0].train_seconds),
        )

        def outcome(member: int, done: int) -> Checkpoint | DivergenceError:
            if member in guard.diverged:
                return DivergenceError(guard.diverged[member])
            return self.checkpoint(member, done, stopwatch.seconds)

        callbacks: list[Callback] = [stopwatch, PriorRecursionCallback(), TaskSwitchCallback(stream), guard]
        evaluations, by_file = recipe["evaluations"], bool(recipe.get("task_per_file"))
        recorder = Recorder(stream, self.records, stopwatch, self.learner, evaluations, on_evaluation, by_file)
        if evaluate:
            callbacks.append(recorder)
        if progress:
            callbacks.append(Progress(stream, self.start, self.records))
        if save:

            def save_members(done: int) -> None:
                for member in range(len(self.stack)):
                    if isinstance(checkpoint := outcome(member, done), Checkpoint):
                        save(member, checkpoint)

            callbacks.append(Checkpointer(save_members, config["checkpoint_seconds"], stream.length, guard, stopwatch))

        graph = GraphedStep(self.learner) if config["cuda_graph"] else None
        module = ContinualModule(self.learner, max(1, stream.length // COST_POINTS), graph, any(watchers))
        singly = recipe["recursion"] == "minibatch" or any(watchers) or not config["checkpoint_seconds"]
        data = TaskStreamDataModule(stream, self.start, 1 if singly else LONGEST_STRETCH, recorder.stops)
        with (
            learning(self.learner, stream),
            trainer_for(config["trainer"], self.device, callbacks, watchers) as trainer,
            contextlib.suppress(AllDivergedError),
        ):
            trainer.fit(module, datamodule=data)
            if self.learner.tasks < stream.earlier_tasks + len(stream.stages):
                raise PriorloopError("a callback stopped the run before its last task had ended.")
        return [outcome(member, stream.length) for member in range(len(self.stack))]
