"""The LightningModule, and the base of the callbacks that follow it along the stream."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from priorloop.batch import Batch
from priorloop.data.stream import Position
from priorloop.methods import Learner
from priorloop.training.datamodule import Stretch
from priorloop.training.graph import GraphedStep

DETAILED_MINIBATCHES = 8
"""The cost is recorded at every step of this many minibatches, and then once every `cost_interval`."""


class ContinualModule(LightningModule):
    """Has a learner learn each minibatch. Update rules stand in for optimisers, having a rate per member."""

    def __init__(
        self, learner: Learner, cost_interval: int, graph: GraphedStep | None = None, watched: bool = False
    ) -> None:
        """It is `watched` by the user's callbacks or loggers, for which it logs `train_loss` and counts steps."""
        super().__init__()
        self.automatic_optimization = False
        self.learner, self.cost_interval, self.graph, self.watched = learner, cost_interval, graph, watched
        self.losses: list[Tensor] = []
        """The loss at each step that the divergence guard has yet to see."""
        self.costs: dict[int, dict[str, Tensor]] = {}
        """By step, the cost's terms, for those of the latest stretch's steps where they were wanted."""

    def configure_optimizers(self) -> Any:
        """Lightning's `global_step` counts only an optimiser's steps. This one finds no gradient, and moves nothing."""
        return [torch.optim.SGD([self.learner.network.theta])] if self.watched else []

    def training_step(self, stretch: Stretch) -> Tensor | None:
        self.costs.clear()
        for position, batch in stretch:
            first = position.number * self.learner.steps + 1
            detailed = position.number < DETAILED_MINIBATCHES
            measured = self.learner.steps if detailed else int(position.number % self.cost_interval == 0)
            self.losses += self.learner.learn(
                batch, functools.partial(self._step, iter(range(first, first + measured)))
            )
        if not self.watched:
            return None
        self.optimizers().step()  # type: ignore[union-attr]
        self.log("train_loss", loss := self.losses[-1].mean(), batch_size=stretch.latest.size)
        return loss

    def _step(self, measured_steps: Iterator[int], batch: Batch, warm: bool) -> Tensor:
        if step := next(measured_steps, None):
            return self.learner.step(batch, warm, self.costs.setdefault(step, {}))
        return (self.graph or self.learner.step)(batch, warm)


class StreamCallback(Callback):
    """Gives Lightning's batch hook a typed form. Callbacks run in the order in which they are listed."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.after_minibatch(pl_module, batch.positions[-1])

    def after_minibatch(self, module: ContinualModule, position: Position) -> None:
        """Called for the last minibatch of each stretch."""
        raise NotImplementedError
