"""The LightningModule, and the base of the callbacks that follow it along the stream."""

from typing import Any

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
    """Takes a learner's steps on each minibatch. Update rules stand in for optimisers, having a rate per member."""

    def __init__(
        self, learner: Learner, cost_interval: int, earlier_minibatches: int = 0, graph: GraphedStep | None = None
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.learner = learner
        self.cost_interval = cost_interval
        self.earlier_minibatches = earlier_minibatches
        self.graph = graph
        self.losses: list[Tensor] = []
        """The NLL at each step that the divergence guard has yet to see."""
        self.costs: dict[int, dict[str, Tensor]] = {}
        """By step, the cost's terms, for those of the latest stretch's steps where they were wanted."""

    def configure_optimizers(self) -> Any:
        return []

    def training_step(self, stretch: Stretch) -> None:
        self.costs.clear()
        for position, batch in stretch:
            self._learn(position, batch)

    def _learn(self, position: Position, batch: Batch) -> None:
        learner, number = self.learner, self.earlier_minibatches + position.number
        warm = number < learner.warm_start
        detailed = position.number < DETAILED_MINIBATCHES
        measured = learner.steps if detailed else int(position.number % self.cost_interval == 0)
        learner.randomness.seek("step", number)
        for step in range(learner.steps):
            if step < measured:
                terms = self.costs[position.number * learner.steps + step + 1] = {}
                self.losses.append(learner.step(batch, warm, terms))
            else:
                self.losses.append((self.graph or learner.step)(batch, warm))


class StreamCallback(Callback):
    """Gives Lightning's batch hook a typed form. Callbacks run in the order in which they are listed."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.after_minibatch(pl_module, batch.positions[-1], batch.latest)

    def after_minibatch(self, module: ContinualModule, position: Position, batch: Batch) -> None:
        """Called with the last minibatch of each stretch."""
        raise NotImplementedError
