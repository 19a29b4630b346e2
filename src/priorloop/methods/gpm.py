"""Gradient projection memory."""

from collections.abc import Iterable

from torch import Tensor, nn

from priorloop.algebra import diagonal, eigenbasis, outer_sum, plus_identity, product
from priorloop.batch import Batch
from priorloop.methods.curvature import summed
from priorloop.methods.parts import Prior
from priorloop.models import Block
from priorloop.posteriors import Posterior
from priorloop.posteriors.state import key_of
from priorloop.randomness import Randomness


class ProjectionPrior(Prior[Posterior]):
    """GPM (Saha et al. 2021): each change is multiplied by I − M·Mᵀ, where M spans a layer's old inputs.

    After a task, M grows by the fewest directions that let it hold `threshold` of that task's Σ‖a‖². Weights
    without a layer stop after the first task, and separate heads are not projected.
    """

    def __init__(self, network: Posterior, threshold: Tensor) -> None:
        super().__init__(network)
        self.threshold = threshold
        self._names = [key_of(block) for block in network.model.layers]
        for name, block in zip(self._names, network.model.layers, strict=True):
            self.register_buffer(name, network.mean.new_zeros(network.members, block.shape[1], block.shape[1]))
        self.tasks = nn.Buffer(network.mean.new_zeros(network.members, 1, 1))

    def absorb(self, network: Posterior, data: Iterable[Batch], randomness: Randomness) -> None:
        scatters = summed(network, data, lambda batch: list(map(outer_sum, network.forward(batch.inputs).inputs)))
        for projector, scatter in zip(map(self.get_buffer, self._names), scatters, strict=True):
            outside = plus_identity(-projector, 1)
            values, vectors = eigenbasis(product(product(outside, scatter), outside))
            # Eigenvalues ascend, so this is the energy left outside if a direction, and all below it, were dropped.
            needed = values.cumsum(1) > (1 - self.threshold) * diagonal(scatter).sum(1, keepdim=True)
            projector += outer_sum(vectors * needed[:, None])
        self.tasks.add_(1)

    def scale(self, change: Tensor, network: Posterior) -> Tensor:
        blocks, count = network.layers(change[:, 0]), len(self._names)
        for layer, name in zip(blocks[: count - network.separate_heads], self._names, strict=False):
            layer -= product(layer, self.get_buffer(name))
        for other in blocks[count:]:
            other *= self.tasks == 0
        return change

    def treatment(self, network: Posterior, block: Block) -> str:
        return "fixed after the first task" if block.kind == "other" else "projected away from old inputs"
