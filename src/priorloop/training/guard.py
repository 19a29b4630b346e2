"""Noticing divergence without reading from the device at every step."""

import torch

from priorloop.data.stream import Position
from priorloop.training.module import ContinualModule, StreamCallback

CHECK_EVERY = 100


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
            healthy = torch.stack(module.losses, 1) < self.hopeless_loss
            healthy[:, -1] &= network.theta.square().sum((1, 2)).isfinite()
            before = (position.number + 1) * module.learner.steps - len(module.losses)
            for member, step in (~healthy).nonzero().tolist():
                self.diverged.setdefault(0 if network.memories else member, before + step + 1)
            module.losses.clear()
        if len(self.diverged) == (1 if network.memories else network.members):
            raise AllDivergedError
