"""The exact output layer, with weights that take a random walk."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.algebra import diagonal
from priorloop.models import Model
from priorloop.posteriors.linear import GUMBEL_SD, FeaturePosterior
from priorloop.posteriors.memories import Memories
from priorloop.randomness import Randomness

BLOCK = 50
"""Examples are filtered so many at a time. Any size gives the same result."""


class KalmanPosterior(FeaturePosterior):
    """A Kalman filter (Kalman 1960) for each memory. Before each example, every weight's variance grows by its rate q.

    All classes share one covariance P. A block of examples is filtered at once, exactly as one by one: with
    cⱼ = (P + j·q·I)·hⱼ, the targets' covariance is hᵢ·cⱼ + δᵢⱼ for j ≤ i, and its Cholesky factor L gives
    U = L⁻¹·C. Then W ← W + (L⁻¹·errors)ᵀ·U, and P ← P + n·q·I − Uᵀ·U.
    """

    memories: Memories

    def __init__(self, model: Model, randomness: Randomness, shape: Sequence[int], **arguments: Any) -> None:
        super().__init__(model, randomness, shape, **arguments)
        self.theta.data = self.theta.data.double()  # a millionth example's change is lost in float32
        identity = torch.eye(model.blocks[0].shape[1], dtype=torch.float64)
        self.covariance = nn.Buffer(identity.repeat(self.members, 1, 1) / self.prior_precision)

    def features(self, inputs: Tensor) -> Tensor:
        return super().features(inputs)[:1].double()

    def sharpness(self) -> Tensor:
        """The noise is the best memory's recent error."""
        return (self.memories.examples[0] / self.memories.loss.min()).sqrt() * (GUMBEL_SD * self.model.classes**0.5)

    def leverage(self, features: Tensor) -> Tensor:
        """Under the memory that never forgets, so that it is large only for unfamiliar inputs."""
        return (self.covariance[0] @ features[0] * features[0]).sum(0).clamp_(min=0)

    def add(self, inputs: Tensor, targets: Tensor) -> None:
        features, (weights,), rates = self.features(inputs)[0], self.layers(self.mean), self.memories.rates
        self.memories.note(errors := targets - weights @ features)
        for start in range(0, features.shape[1], BLOCK):
            block = features[:, start : start + BLOCK]
            if features.shape[1] > BLOCK:
                errors = targets[:, :, start : start + BLOCK] - weights @ block
            gains, surprises = self._whiten(block, errors)
            weights.baddbmm_(surprises, gains.mT)
            self.covariance.baddbmm_(gains, gains.mT, alpha=-1)
            diagonal(self.covariance).add_(rates[:, 0], alpha=block.shape[1])

    def _whiten(self, block: Tensor, errors: Tensor) -> tuple[Tensor, Tensor]:
        """Uᵀ and (L⁻¹·errors)ᵀ. For one example, L is a square root."""
        count, rates = block.shape[1], self.memories.rates
        walked = block if count == 1 else block * torch.arange(1, count + 1, device=block.device)
        cross = (self.covariance @ block).addcmul_(rates, walked)
        variance = block.T @ cross
        if count == 1:
            scale = variance.add_(1).rsqrt_()
            return cross.mul_(scale), errors * scale
        diagonal(variance).add_(1)
        root = torch.linalg.cholesky_ex(variance).L.mT
        whitened = torch.linalg.solve_triangular(root, torch.cat([cross, errors], 1), upper=True, left=False)
        return whitened[:, : len(block)], whitened[:, len(block) :]
