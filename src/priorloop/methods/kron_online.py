"""Prior recursion with a Kronecker-factored posterior, after every minibatch. No part reads a boundary."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from priorloop.batch import Batch
from priorloop.methods.curvature import add_kronecker_factors, kronecker_sums, probe
from priorloop.methods.parts import Prior, Step, Update
from priorloop.networks import KroneckerNetwork, Network
from priorloop.networks.algebra import inverse, mean_diagonal, plus_identity, product
from priorloop.networks.kronecker import Factors
from priorloop.randomness import Randomness


class OnlineKroneckerPrior(Prior[KroneckerNetwork]):
    """direction = (G + d_g·I)⁻¹·(Σ δ·aᵀ)·(S + d_a·I)⁻¹: the gradient times the posterior's covariance.

    d_a = damping·mean‖a‖² and d_g = output_damping·mean diag G + 0.001 follow each layer's own scale.
    The inverses are refreshed early on, at intervals, and whenever the inputs look unfamiliar.
    """

    REFRESH_EVERY, NOVELTY, NOVELTY_SAMPLE = 20, 1.3, 64

    def __init__(self, network: KroneckerNetwork, damping: Tensor, output_damping: Tensor) -> None:
        super().__init__(network)
        self.damping, self.output_damping = damping, output_damping
        self.inverses = [Factors(network.members, *shape) for shape in network.shapes]
        self.layer_inverses = nn.ModuleList(self.inverses)
        self.minibatches = nn.Buffer(torch.zeros(network.members, dtype=torch.int64))
        self.familiar_leverage = nn.Buffer(torch.zeros(network.members))

    def absorb(self, network: KroneckerNetwork, data: Iterable[Batch], randomness: Randomness) -> None:
        add_kronecker_factors(network, data, randomness)
        self.minibatches.add_(1)

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[KroneckerNetwork]) -> Tensor:
        scheduled = (self.minibatches < self.REFRESH_EVERY) | (self.minibatches % self.REFRESH_EVERY == 0)
        due = scheduled | (self._leverage(step.batch) > self.NOVELTY * self.familiar_leverage)
        if due.any():
            self._refresh(due, step)
        for layer, inverses in zip(step.network.layers(gradient[:, 0]), self.inverses, strict=True):
            torch.mul(product(product(inverses.outputs, layer), inverses.inputs), step.batch.size, out=layer)
        return gradient

    def _leverage(self, batch: Batch) -> Tensor:
        """The mean of aᵀ(S + d_a·I)⁻¹a, which is large for inputs unlike those absorbed."""
        inputs = batch.inputs[:, :, : self.NOVELTY_SAMPLE].mT
        return (product(inputs, self.inverses[0].inputs) * inputs).sum(2).mean(1)

    def _refresh(self, due: Tensor, step: Step[KroneckerNetwork]) -> None:
        """Invert the factors, this minibatch included, for the members that are due."""
        network, batch = step.network, step.batch
        count = (network.count + batch.size)[due]
        # A stream of its own, so that one member's refresh does not shift the others' noise.
        sums = kronecker_sums(network, batch, step.randomness.fork("refresh"))
        for factors, inverses, (inputs, outputs) in zip(network.factors, self.inverses, sums, strict=True):
            inputs, outputs = (factors.inputs + inputs)[due], (factors.outputs + outputs)[due] / count
            energy = mean_diagonal(inputs) * inputs.shape[1] / count[:, 0]
            inverses.inputs[due] = inverse(plus_identity(inputs, self.damping[due] * energy))
            inverses.outputs[due] = inverse(
                plus_identity(outputs, self.output_damping[due] * mean_diagonal(outputs) + 1e-3)
            )
        self.familiar_leverage[due] = self._leverage(batch)[due]


class LimitedDescent(Update[Network]):
    """Averages each step with the last, after shrinking it by min(1, √(cap/drift)).

    drift = mean of (Σ over layers of gᵀ·ΔW·a)², twice the KL between predictions before and after.
    """

    def __init__(self, network: Network, lr: Tensor, cap: Tensor, momentum: Tensor) -> None:
        super().__init__(network, lr)
        self.cap, self.momentum = cap[:, None], momentum[:, None]
        self.velocity = nn.Buffer(torch.zeros_like(network.theta))

    def change(self, gradient: Tensor, rate: Tensor, step: Step[Network]) -> Tensor:
        network, change = step.network, gradient * -rate
        probes = probe(network, step.trace, step.batch, step.randomness)
        layers = zip(network.layers(change[:, 0]), step.trace.inputs, probes, strict=True)
        drift = torch.stack([(product(delta, a) * g).sum(1) for delta, a, g in layers]).sum(0).square().mean(1)
        change *= (self.cap / drift[:, None, None]).sqrt_().clamp_(max=1)
        return self.velocity.lerp_(change, 1 - self.momentum)
