"""A full covariance for each class, as a second opinion beside the regression."""

import torch
from torch import Tensor, nn

from priorloop.algebra import mean_diagonal, outer_sum, plus_identity

OWN_SHARE, RIDGE = 0.5, 0.1
FLOOR = 1e-7
"""Of a variance, for classes of one example each."""


class ClassShapes(nn.Module):
    """Regularised discriminant analysis (Friedman 1989), with heavy tails.

    A class's score is −(d/2)·log(δᵀ·Σ⁻¹·δ) − ½·log|Σ|, where δ = x − its mean. Σ is half its own covariance and
    half the pooled one, with a ridge. The classes' sums and counts are the caller's.
    """

    def __init__(self, members: int, classes: int, width: int) -> None:
        super().__init__()
        self.scatter = nn.Buffer(torch.zeros(members, classes, width, width))
        self._roots: Tensor | None = None

    def add(self, inputs: Tensor, targets: Tensor) -> None:
        labels, self._roots = targets[0].argmax(0), None
        for label in labels.unique().tolist():
            self.scatter[:, label] += outer_sum(inputs[:, :, labels == label])

    def forward(self, inputs: Tensor, sums: Tensor, counts: Tensor, left_out: Tensor | None = None) -> Tensor:
        """(members, classes, examples). `left_out` counts the copies of each example to take from each class."""
        means = sums / (counts := counts[:, :, None]).clamp(min=1)
        if self._roots is None:
            self._roots = torch.stack(list(map(_roots, self.scatter, means, counts)))
        whitened = (
            torch.linalg.solve_triangular(root, inputs - mean[:, :, None], upper=False)
            for root, mean in zip(self._roots.unbind(1), means.unbind(1), strict=True)
        )
        distances = torch.stack([each.square_().sum(1) for each in whitened], 1)
        volumes = 2 * self._roots.diagonal(dim1=2, dim2=3).log().sum(2, keepdim=True)
        if left_out is not None:  # by Sherman and Morrison's formula, for the class's own half
            rest = (counts - left_out).clamp(min=1)
            kept = (1 - OWN_SHARE * left_out / rest * distances).clamp(min=1e-3)
            distances, volumes = distances * (counts.clamp(min=1) / rest).square() / kept, volumes + kept.log()
        return -(inputs.shape[1] * distances.clamp(min=1e-12).log() + volumes) / 2


def _roots(scatter: Tensor, means: Tensor, counts: Tensor) -> Tensor:
    """One member's Cholesky factors."""
    centred = scatter - (counts * means)[:, :, None] * means[:, None]
    pooled = centred.sum(0, keepdim=True) / counts.sum().clamp(min=1)
    shared = plus_identity((1 - OWN_SHARE) * pooled, RIDGE * mean_diagonal(pooled) + FLOOR)
    roots: Tensor = torch.linalg.cholesky_ex(centred.mul_(OWN_SHARE / counts.clamp(min=1)[:, None]).add_(shared)).L
    return roots
