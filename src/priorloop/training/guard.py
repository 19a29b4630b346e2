"""Noticing divergence without reading from the device at every step."""

from priorloop.data.stream import Position
from priorloop.training.module import ContinualModule, StreamCallback
from priorloop.training.turns import CHECK_EVERY, divergences


class AllDivergedError(Exception):
    """Ends a fit that has no member left."""


class DivergenceGuard(StreamCallback):
    """Notes the step at which each member diverged. The others train on."""

    def __init__(self, hopeless_loss: float) -> None:
        self.hopeless_loss = hopeless_loss
        self.diverged: dict[int, int] = {}

    def after_minibatch(self, module: ContinualModule, position: Position) -> None:
        if position.last or len(module.losses) >= CHECK_EVERY:
            self.check(module, position)

    def check(self, module: ContinualModule, position: Position) -> None:
        network = module.learner.network
        if module.losses:
            self.diverged = divergences(module.learner, position, module.losses, self.hopeless_loss) | self.diverged
            module.losses.clear()
        if len(self.diverged) == (1 if network.memories else network.members):
            raise AllDivergedError
