"""The exact output layer, kept solved from one example to the next. Its weights may take a random walk."""

from typing import Any

import torch
from torch import Tensor, nn

from priorloop.algebra import diagonal, outer_sum, plus_identity, product
from priorloop.models import Model
from priorloop.posteriors.linear import GUMBEL_SD, FeaturePosterior
from priorloop.randomness import Randomness


class KalmanPosterior(FeaturePosterior):
    """A Kalman filter (Kalman 1960), in which all classes share one covariance P.

    For a minibatch H of n examples, P ← ((P + n·q·I)⁻¹ + H·Hᵀ)⁻¹ and then W ← W + errors·Hᵀ·P. The variance q that
    a weight gains with each example is its memory's rate. Without memories it is 0, and any batching is exact.
    """

    def __init__(self, model: Model, randomness: Randomness, **arguments: Any) -> None:
        super().__init__(model, randomness, **arguments)
        self.theta.data = self.theta.data.double()  # a millionth example's change is lost in float32
        identity = torch.eye(model.blocks[0].shape[1], dtype=torch.float64)
        self.covariance = nn.Buffer(identity.repeat(self.members, 1, 1) / self.prior_precision)
        self.input_axes = {"covariance": 2}
        self.residual = nn.Buffer(torch.full((self.members, 1, 1), 1e-8, dtype=torch.float64))
        """Σ ‖y‖² − tr(W·Σ h·yᵀ), which over `count` is the noise under which the data is most likely."""
        self.count = nn.Buffer(self.residual.clone())

    def hidden(self, inputs: Tensor) -> Tensor:
        return super().hidden(inputs).double().expand(self.members, -1, -1)

    def sharpness(self) -> Tensor:
        """Where the data drifts, the noise is the best memory's recent error."""
        unit = GUMBEL_SD * self.model.classes**0.5
        if memories := self.memories:
            return (memories.examples[0] / memories.loss.min()).sqrt_().mul_(unit)
        return (self.count / self.residual).sqrt_().mul_(unit)[:, None]

    def leverage(self, features: Tensor) -> Tensor:
        """Under the memory that never forgets, so that it is large only for unfamiliar inputs."""
        covariance, features = (self.covariance[:1], features[:1]) if self.memories else (self.covariance, features)
        return torch.bmm(covariance, features).mul_(features).sum(1).clamp_(min=0)[:, None, None]

    def row_covariance(self) -> Tensor:
        return self.covariance * (GUMBEL_SD / self.sharpness()).square().view(-1, 1, 1)

    def add(self, inputs: Tensor, targets: Tensor) -> None:
        features, (weights,), memories = self.features(inputs), self.layers(self.mean), self.memories
        errors, (width, count) = targets - torch.bmm(weights, features), features.shape[1:]
        if memories:
            memories.note(errors)
            diagonal(self.covariance).add_(memories.rates[:, 0], alpha=count)
        shared = features[:1] if memories else features
        (_narrow_by_examples if count < width else _narrow_by_scatter)(self.covariance, shared)
        pull = torch.bmm(errors, features.mT)
        weights += (change := torch.bmm(pull, self.covariance))
        if not memories:
            self.residual.add_((errors.square().sum((1, 2)) - (change * pull).sum((1, 2))).clamp_(min=0)[:, None, None])
            self.count.add_(count)


def _narrow_by_examples(covariance: Tensor, features: Tensor) -> None:
    """P ← P − C·(I + Hᵀ·C)⁻¹·Cᵀ with C = P·H, which inverts in the number of examples."""
    cross = product(covariance, features)
    root = torch.linalg.cholesky_ex(plus_identity(product(cross.mT, features), 1)).L
    gains = torch.linalg.solve_triangular(root, cross.mT, upper=False)
    covariance.baddbmm_(gains.mT, gains, alpha=-1)


def _narrow_by_scatter(covariance: Tensor, features: Tensor) -> None:
    """The same, as P ← (I + P·H·Hᵀ)⁻¹·P, which inverts in the number of features."""
    narrowed = torch.linalg.solve_ex(plus_identity(product(covariance, outer_sum(features)), 1), covariance).result
    torch.lerp(narrowed, narrowed.mT, 0.5, out=covariance)
