"""Gradient projection memory."""

from collections.abc import Iterable

import torch
from torch import Tensor

from priorloop.algebra import diagonal, eigenbasis, outer_sum, plus_identity, product
from priorloop.batch import Batch
from priorloop.errors import PriorloopError
from priorloop.methods.curvature import fisher_probe, summed
from priorloop.methods.parts import Prior
from priorloop.models import Block
from priorloop.posteriors import Posterior
from priorloop.posteriors.state import key_of
from priorloop.randomness import Randomness


class ProjectionPrior(Prior[Posterior]):
    """GPM (Saha et al. 2021): each change is multiplied by I − M·Mᵀ, where M spans a layer's old inputs.

    After a task, M grows by the fewest directions that let it hold `threshold` of that task's Σ‖a‖². Weights
    without a layer stop after the first task, and a head that no old task used is not projected.
    """

    def __init__(self, network: Posterior, threshold: Tensor) -> None:
        super().__init__(network)
        if not network.model.layers:
            raise PriorloopError("gpm projects dense and convolutional layers, and this module has no plain one.")
        self.threshold = threshold
        self._names = [key_of(block) for block in network.model.layers]
        for name, block in zip(self._names, network.model.layers, strict=True):
            self.register_buffer(name, network.mean.new_zeros(network.members, block.shape[1], block.shape[1]))
        self.input_axes = {self._names[0]: 2}
        outputs = network.model.layers[-1].shape[0]
        self._used_outputs = f"used{self._names[-1]}"  # by name, as a later task may end in another head
        self.register_buffer(self._used_outputs, network.mean.new_zeros(network.members, outputs, 1, dtype=torch.bool))

    def absorb(self, network: Posterior, data: Iterable[Batch], randomness: Randomness) -> None:
        def measure(batch: Batch) -> list[Tensor]:
            trace = network.forward(batch.inputs)
            at_head = trace.deltas(fisher_probe(trace.logits, batch, randomness))[-1]
            return [*map(outer_sum, trace.inputs), at_head.abs().sum(2, keepdim=True)]

        *scatters, use = summed(network, data, measure)
        self.get_buffer(self._used_outputs).logical_or_(use)
        for projector, scatter in zip(map(self.get_buffer, self._names), scatters, strict=True):
            outside = plus_identity(-projector, 1)
            values, vectors = eigenbasis(product(product(outside, scatter), outside))
            # Eigenvalues ascend, so this is the energy left outside if a direction, and all below it, were dropped.
            needed = values.cumsum(1) > (1 - self.threshold) * diagonal(scatter).sum(1, keepdim=True)
            projector += outer_sum(vectors * needed[:, None])

    def prepare(self, network: Posterior, task_size: int) -> None:
        self._has_past = any(self.get_buffer(name).any() for name in self._names)

    def scale(self, change: Tensor, network: Posterior) -> Tensor:
        blocks, count = network.layers(change[:, 0]), len(self._names)
        for index, name in enumerate(self._names):
            within = product(blocks[index], self.get_buffer(name))
            if index == count - 1 and network.separate_heads:
                within *= self.get_buffer(self._used_outputs)
            blocks[index] -= within
        for other in blocks[count:]:
            other.mul_(not self._has_past)
        return change

    def treatment(self, network: Posterior, block: Block) -> str:
        return "fixed after the first task" if block.kind == "other" else "projected away from old inputs"
