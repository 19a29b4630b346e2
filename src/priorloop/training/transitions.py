"""Opening and closing tasks along the stream."""

from typing import Any

from lightning.pytorch import Trainer

from priorloop.data.stream import Position, Stream
from priorloop.training.module import ContinualModule, StreamCallback
from priorloop.training.turns import close_task, open_task


class TaskSwitchCallback(StreamCallback):
    """Prepares the learner as a task begins or resumes, and closes the task after its last minibatch."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._prepared: int | None = None

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        task = batch.positions[0].task
        if task != self._prepared:
            self._prepared = task
            open_task(pl_module.learner, self.stream, task)
            if pl_module.graph:
                pl_module.graph.forget()

    def after_minibatch(self, module: ContinualModule, position: Position) -> None:
        if position.last:
            close_task(module.learner, self.stream, position.task)
