"""The two callbacks that make learning continual."""

from typing import Any

from lightning.pytorch import Trainer

from priorloop.batch import Batch
from priorloop.data.stream import Position, Stream
from priorloop.training.module import ContinualModule, StreamCallback


class PriorRecursionCallback(StreamCallback):
    """θ* ← θ after every "minibatch" or every "task". Without it, the prior never changes."""

    def __init__(self, stream: Stream, every: str) -> None:
        self.stream, self.every = stream, every

    def after_minibatch(self, module: ContinualModule, position: Position, batch: Batch) -> None:
        if self.every == "minibatch":
            module.learner.absorb([batch])
        elif position.last:
            module.learner.absorb(self.stream.training_pass(position.task))


class TaskSwitchCallback(StreamCallback):
    """Prepares the learner as a task begins or resumes, and closes the task after its last minibatch."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._prepared: int | None = None

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        task = batch.positions[0].task
        if task != self._prepared:
            self._prepared = task
            pl_module.learner.prior.prepare(pl_module.learner.network, self.stream.stages[task].examples)
            if pl_module.graph:
                pl_module.graph.forget()

    def after_minibatch(self, module: ContinualModule, position: Position, batch: Batch) -> None:
        if position.last:
            module.learner.update.finish_task(module.learner.network)
            self.stream.keep_examples(position.task)
