"""Prior recursion with a Kronecker-factored posterior, from task to task.

The penalty is online structured Laplace (Ritter et al. 2018). Scaling each step by the prior's
covariance is natural continual learning (Kao et al. 2021).
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from priorloop.algebra import diagonal, eigenvalues, factor_times, inverse, mean_diagonal, plus_identity, times_factor
from priorloop.batch import Batch
from priorloop.methods.curvature import add_kronecker_factors
from priorloop.methods.descent import Momentum
from priorloop.methods.parts import Prior, Step
from priorloop.models import MLP
from priorloop.posteriors import KroneckerPosterior, Posterior
from priorloop.randomness import Randomness

REFERENCE_WIDTH = 100
REFERENCE_BATCH = 250
DIAGONAL_ENERGY = 30
"""The mean a² credited to a block without a layer. A norm acts on all that passes, as A's top directions do."""


class _Metric(NamedTuple):
    """What a block's steps need, for one task."""

    covariance: Tensor
    """P"""
    stiffness: Tensor
    """λ·d·G"""
    gain: float
    free_rows: Tensor | None


class KroneckerPrior(Prior[KroneckerPosterior]):
    """It pulls by λ·G·Δ·A + decay·Δ, where Δ = W − W*, and scales each change by P = (A/d + I)⁻¹.

    A = S/n for a task of n examples, so a small task cannot outweigh a large past, and the decay is
    `decay` + 1/n. The damping d is lowered, for a block, until a step of `lr` cannot overshoot W*.
    As P·A = d·(I − P), a change c·P adds λ·d·G·(c − c·P) to the pull, so no step multiplies by A.
    """

    def __init__(
        self,
        network: KroneckerPosterior,
        strength: Tensor,
        damping: Tensor,
        decay: Tensor,
        lr: Tensor,
        smoothing: Tensor | None = None,
    ) -> None:
        super().__init__(network)
        self.strength, self.damping, self.decay, self.lr = (each[:, None] for each in (strength, damping, decay, lr))
        self.smoothing = smoothing
        self.anchor = nn.Buffer(network.mean.clone())
        self.pull = nn.Buffer(torch.zeros_like(network.mean))

    def centre(self) -> Tensor:
        return self.anchor

    def absorb(self, network: KroneckerPosterior, data: Iterable[Batch], randomness: Randomness) -> None:
        add_kronecker_factors(network, data, randomness, self.smoothing)
        self.anchor.copy_(network.mean)
        self.pull.zero_()

    def prepare(self, network: KroneckerPosterior, task_size: int) -> None:
        self._decay, self._has_past = self.decay + 1 / task_size, bool(network.count.any())
        self._metrics, pulls = [], []
        head = len(network.model.layers) - 1
        unmet = diagonal(network.factors[head].outputs) == 0
        for index, offset in enumerate(network.layers(network.mean - self.anchor)):
            inputs, outputs = _factors(network, index, unmet)
            inputs, outputs, gain = inputs / task_size, self.strength * outputs, _gain(network, index)
            largest = eigenvalues(outputs).amax(1)[:, None, None]
            damping = torch.minimum(self.damping, 1 / (self.lr * gain * largest))
            covariance = inverse(plus_identity(inputs / damping, 1)) if self._has_past else inputs
            # No old task reads a new head's weights, so nothing need slow them.
            free_rows = unmet[:, :, None] if index == head and network.separate_heads else None
            self._metrics.append(_Metric(covariance, gain * damping * outputs, gain, free_rows))
            pulls.append(times_factor(factor_times(outputs, offset), inputs))
        # A resumed task keeps its running pull to the last bit, unless the weights or settings have changed under it.
        exact = network.flatten(pulls)
        stale = (exact - self.pull).norm(dim=1, keepdim=True) > 0.05 * exact.norm(dim=1, keepdim=True)
        self.pull.copy_(torch.where(stale, exact, self.pull))

    def expect_rate(self, rate: float, network: KroneckerPosterior, task_size: int) -> None:
        if rate > self.lr:
            self.lr.fill_(2 * rate)  # with room for a warm-up, since the damping must be worked out again
            self.prepare(network, task_size)

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[KroneckerPosterior]) -> Tensor:
        gradient.addcmul_(step.network.theta - self.anchor[:, None], self._decay)
        return gradient.add_(self.pull[:, None]) if self._has_past else gradient

    def scale(self, change: Tensor, network: KroneckerPosterior) -> Tensor:
        for proposed, pull, metric in zip(
            network.layers(change[:, 0]), network.layers(self.pull), self._metrics, strict=True
        ):
            scaled = proposed
            if self._has_past:  # before that, P is I and the pull is 0
                scaled = times_factor(proposed, metric.covariance)
                if metric.free_rows is not None:
                    scaled = torch.where(metric.free_rows, proposed, scaled)
                pull += factor_times(metric.stiffness, proposed.sub_(scaled))
            torch.mul(scaled, metric.gain, out=proposed)
        return change


def _factors(network: KroneckerPosterior, index: int, unmet: Tensor) -> tuple[Tensor, Tensor]:
    """A block's S and G. `unmet` marks the head's outputs that no absorbed example has used."""
    model, inputs, outputs = network.model, network.factors[index].inputs, network.output_factor(index)
    if model.blocks[index].kind == "other":
        # Only the product is known. It is split so that the damping means what it does for a layer.
        unit = (mean_diagonal(inputs)[:, None] / (DIAGONAL_ENERGY * network.count.clamp(min=1))).clamp(min=1e-30)
        return inputs / unit, outputs * unit
    if network.separate_heads or network.rehearsed:
        return inputs, outputs
    # The old data's Fisher is blind to a rival that it never met. So where some class is new, stiffen every
    # direction, and not only those that tell old classes apart.
    new = unmet[:, : model.classes].any(1, keepdim=True)
    return inputs, plus_identity(
        outputs, new * (0.1 if index == len(model.layers) - 1 else 20 * mean_diagonal(outputs))
    )


def _gain(network: Posterior, index: int) -> float:
    """The curvature of a layer that reads hidden units grows with their number, so the MLP slows it."""
    wide = index and isinstance(network.model, MLP)
    return min(1, REFERENCE_WIDTH / (network.model.blocks[index].shape[1] - 1)) if wide else 1


class BatchScaledMomentum(Momentum):
    """Momentum whose rate shrinks in proportion for minibatches under 250, to keep its noise level."""

    def rate(self, step: Step[Posterior]) -> Tensor:
        batch = step.batch
        return super().rate(step) * (batch.size / batch.task_size.clamp(max=REFERENCE_BATCH)).clamp_(max=1)
