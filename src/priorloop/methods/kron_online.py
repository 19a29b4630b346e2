"""Prior recursion with a Kronecker-factored posterior, after every minibatch. No part reads a boundary."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.algebra import diagonal, factor_times, inverse, mean_diagonal, plus_identity, product, times_factor
from priorloop.batch import Batch
from priorloop.errors import PriorloopError
from priorloop.methods.curvature import add_kronecker_factors, fisher_probe, kronecker_sums
from priorloop.methods.parts import Prior, Step, Update
from priorloop.models import Trace
from priorloop.posteriors import KroneckerPosterior, Posterior
from priorloop.posteriors.kronecker import factors_by_block
from priorloop.randomness import Randomness


class OnlineKroneckerPrior(Prior[KroneckerPosterior]):
    """direction = (G + d_g·I)⁻¹·(Σ δ·aᵀ)·(S + d_a·I)⁻¹: the gradient times the posterior's covariance.

    d_a = damping·mean‖a‖² and d_g = output_damping·mean diag G + 0.001 follow each layer's own scale.
    The inverses are refreshed early on, at intervals, and whenever the inputs look unfamiliar.
    """

    REFRESH_EVERY, NOVELTY, NOVELTY_SAMPLE = 20, 1.3, 64

    def __init__(self, network: KroneckerPosterior, damping: Tensor, output_damping: Tensor) -> None:
        super().__init__(network)
        self.damping, self.output_damping = damping, output_damping
        for block in network.model.blocks:
            if block.kind != "dense":
                raise PriorloopError(
                    f"this method takes only dense layers, and {block.name} is not one. Use method=kron."
                )
        self.inverses, self.inverted = factors_by_block(network)
        self.minibatches = nn.Buffer(torch.zeros(network.members, dtype=torch.int64))
        self.familiar_leverage = nn.Buffer(torch.zeros(network.members))

    def absorb(self, network: KroneckerPosterior, data: Iterable[Batch], randomness: Randomness) -> None:
        add_kronecker_factors(network, data, randomness)
        self.minibatches.add_(1)

    def prepare(self, network: KroneckerPosterior, task_size: int) -> None:
        """An input or a class that has come since the last refresh has no place in the inverses yet."""
        grown = torch.cat([diagonal(self.inverses[0].inputs), diagonal(self.inverses[-1].outputs)], 1) == 0
        self.familiar_leverage.masked_fill_(grown.any(1), 0)

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[KroneckerPosterior]) -> Tensor:
        scheduled = (self.minibatches < self.REFRESH_EVERY) | (self.minibatches % self.REFRESH_EVERY == 0)
        due = scheduled | (self._leverage(step) > self.NOVELTY * self.familiar_leverage)
        if due.any():
            self._refresh(due, step)
        for layer, inverses in zip(step.network.layers(gradient[:, 0]), self.inverses, strict=True):
            layer.copy_(times_factor(factor_times(inverses.outputs, layer), inverses.inputs))
        gradient[:, 0].mul_(step.with_stand_ins(step.batch.size))
        return gradient

    def _leverage(self, step: Step[KroneckerPosterior]) -> Tensor:
        """The mean of aᵀ(S + d_a·I)⁻¹a, which is large for inputs unlike those absorbed."""
        inputs = _recorded(step).inputs[0][:, :, : self.NOVELTY_SAMPLE].mT
        return (times_factor(inputs, self.inverses[0].inputs) * inputs).sum(2).mean(1)

    def _refresh(self, due: Tensor, step: Step[KroneckerPosterior]) -> None:
        """Invert the factors, this minibatch included, for the members that are due."""
        network, batch = step.network, step.batch
        count = (network.count + batch.size)[due]
        # A stream of its own, so that one member's refresh does not shift the others' noise.
        sums = kronecker_sums(network, batch, step.randomness.fork("refresh"))
        for factors, inverses, inputs, outputs in zip(
            network.factors, self.inverses, sums, sums[len(self.inverses) :], strict=False
        ):
            inputs, outputs = (factors.inputs + inputs)[due], (factors.outputs + outputs)[due] / count
            energy = mean_diagonal(inputs) * inputs.shape[2] / count[:, 0]
            inverses.inputs[due] = inverse(plus_identity(inputs, self.damping[due] * energy))
            inverses.outputs[due] = inverse(
                plus_identity(outputs, self.output_damping[due] * mean_diagonal(outputs) + 1e-3)
            )
        self.familiar_leverage[due] = self._leverage(step)[due]


class LimitedDescent(Update[Posterior]):
    """Averages each step with the last, after shrinking it by min(1, √(cap/drift)).

    drift = mean of (Σ over layers of gᵀ·ΔW·a)², twice the KL between predictions before and after.
    """

    def __init__(self, network: Posterior, lr: Tensor, cap: Tensor, momentum: Tensor) -> None:
        super().__init__(network, lr)
        self.cap, self.momentum = cap[:, None], momentum[:, None]
        self.velocity = nn.Buffer(torch.zeros_like(network.theta))

    def change(self, gradient: Tensor, rate: Tensor, step: Step[Posterior]) -> Tensor:
        network, change = step.network, gradient * -rate
        trace = _recorded(step)
        probes = trace.deltas(fisher_probe(trace.logits, step.batch, step.randomness))
        layers = zip(network.layers(change[:, 0]), trace.inputs, probes, strict=True)
        drift = torch.stack([(product(delta, a) * g).sum(1) for delta, a, g in layers]).sum(0).square().mean(1)
        change *= (self.cap / drift[:, None, None]).sqrt_().clamp_(max=1)
        return self.velocity.lerp_(change, 1 - self.momentum).clone()


def _recorded(step: Step[Any]) -> Trace:
    """A module's training pass does not record its layers' inputs."""
    return step.trace if step.trace.inputs else step.network.forward(step.batch.inputs)
