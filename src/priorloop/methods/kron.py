"""Prior recursion with a Kronecker-factored posterior, from task to task.

The penalty is online structured Laplace (Ritter et al. 2018). Scaling the gradient by the prior's
covariance is natural continual learning (Kao et al. 2021).
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from priorloop.batch import Batch
from priorloop.methods.curvature import add_kronecker_factors
from priorloop.methods.descent import Momentum
from priorloop.methods.parts import Prior, Step
from priorloop.networks import KroneckerNetwork, Network
from priorloop.networks.algebra import eigenbasis, inverse, mean_diagonal, plus_identity, product
from priorloop.randomness import Randomness

REFERENCE_WIDTH = 100
REFERENCE_BATCH = 250


class KroneckerPrior(Prior[KroneckerNetwork]):
    """direction = (∇NLL + λ·G·Δ·A + decay·Δ)·P, where Δ = W − W* and P = (A/d + I)⁻¹.

    A = S/n for a task of n examples, so a small task cannot outweigh a large past, and the decay is
    `decay` + 1/n. As A·P = d·(I − P), the direction takes one product with P and none with A.
    The damping d is lowered, for a layer, until a step of `lr` cannot overshoot W*.
    """

    def __init__(self, network: KroneckerNetwork, strength: Tensor, damping: Tensor, decay: Tensor, lr: Tensor) -> None:
        super().__init__(network)
        self.strength, self.damping, self.decay, self.lr = (each[:, None] for each in (strength, damping, decay, lr))
        self.anchor = nn.Buffer(network.mean.clone())

    def absorb(self, network: KroneckerNetwork, data: Iterable[Batch], randomness: Randomness) -> None:
        add_kronecker_factors(network, data, randomness)
        self.anchor.copy_(network.mean)

    def prepare(self, network: KroneckerNetwork, task_size: int) -> None:
        self._decay = (self.decay + 1 / task_size)[:, 0]
        self._has_past = bool(network.count.any())
        self._layers = []
        output_factors = _guard_against_new_classes(network.output_factors())
        for index, (factors, output_factor) in enumerate(zip(network.factors, output_factors, strict=True)):
            # The curvature of a layer that reads hidden units grows with their number.
            gain = min(1, REFERENCE_WIDTH / (factors.inputs.shape[1] - 1)) if index else 1
            stiffness = gain * self.strength * output_factor
            damping = torch.minimum(self.damping, 1 / (self.lr * eigenbasis(stiffness)[0][:, -1:, None]))
            scale = inverse(plus_identity(factors.inputs / (task_size * damping), 1))
            self._layers.append((damping * stiffness, gain * scale, gain))

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[KroneckerNetwork]) -> Tensor:
        network = step.network
        offset = network.mean - self.anchor
        gradients = network.layers(gradient[:, 0].addcmul_(offset, self._decay))
        for layer, delta, (stiffness, scale, gain) in zip(gradients, network.layers(offset), self._layers, strict=True):
            if self._has_past:
                pull = product(stiffness, delta)
                torch.add(product(layer.sub_(pull, alpha=1 / gain), scale), pull, out=layer)
            else:  # A is 0, so the products can be spared
                layer.mul_(gain)
        return gradient


def _guard_against_new_classes(output_factors: list[Tensor]) -> list[Tensor]:
    """Where some class is new, stiffen every direction, and not only those that tell old classes apart.

    The old data's Fisher is blind to a rival that it never met, so it would let the new class take over.
    """
    *hidden, last = output_factors
    new = (last.diagonal(dim1=1, dim2=2) == 0).any(1, keepdim=True)
    return [*(plus_identity(each, 20 * mean_diagonal(each) * new) for each in hidden), plus_identity(last, 0.1 * new)]


class BatchScaledMomentum(Momentum):
    """Momentum whose rate shrinks in proportion for minibatches under 250, to keep its noise level."""

    def rate(self, step: Step[Network]) -> Tensor:
        batch = step.batch
        return super().rate(step) * (batch.size / batch.task_size.clamp(max=REFERENCE_BATCH)).clamp_(max=1)
