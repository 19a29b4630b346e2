"""A fixed random hidden layer under a Gaussian output layer, whose posterior is exact."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.batch import PASS_ROWS
from priorloop.errors import PriorloopError
from priorloop.networks.algebra import plus_identity
from priorloop.networks.features import FEATURES
from priorloop.networks.point import PREDICTIVE_SAMPLES, Network, Trace
from priorloop.randomness import Randomness

GUMBEL_SD = math.pi / math.sqrt(6)


class ConjugateNetwork(Network):
    """Bayesian linear regression from features h to one-hot targets y, with noise variance s².

    Its precision is Λ = Σ h·hᵀ + prior_precision·I, and its mean is (Σ y·hᵀ)·Λ⁻¹. A score's predictive
    variance is s²·(1 + hᵀΛ⁻¹h). Scores are divided by that spread and multiplied by a Gumbel's, so
    that their softmax is about the chance that each is the largest. It needs no held-out data.
    """

    def __init__(
        self,
        shape: Sequence[int],
        classes: int,
        randomness: Randomness,
        hidden: Sequence[int],
        features: str,
        bandwidth: float,
        prior_precision: float,
    ) -> None:
        if len(hidden) != 1:
            raise PriorloopError(f"hidden={list(hidden)}: random features have exactly one hidden layer.")
        super().__init__(hidden, classes, randomness, hidden=[], init_scale=0)
        self.prior_precision = prior_precision
        self.hidden_layer = FEATURES[features](shape, hidden[0], bandwidth, randomness.seek("features"))
        width = hidden[0] + 1
        self.scatter = nn.Buffer(torch.zeros(self.members, width, width, dtype=torch.float64))
        self.shift = nn.Buffer(torch.zeros(self.members, classes, width, dtype=torch.float64))
        self.noise_sd = nn.Buffer(torch.ones(self.members, 1, 1, 1))

    def features(self, inputs: Tensor) -> Tensor:
        return nn.functional.pad(self.hidden_layer(inputs), (0, 0, 0, 1), value=1)

    def forward(self, inputs: Tensor) -> Trace:
        trace = super().forward(self.features(inputs))
        trace.logits *= GUMBEL_SD / self.noise_sd
        return trace

    def solve(self) -> None:
        """Set the mean from the sums, and s² to the value under which the data is most likely."""
        mean = torch.cholesky_solve(self.shift.mT, self._cholesky()).mT
        per_class = self.shift[:, :, -1]  # the bias's feature is 1, so its sums count examples
        residual = 1 - (mean * self.shift).sum((1, 2)) / per_class.sum(1)
        self.mean.copy_(mean.flatten(1))
        self.noise_sd.copy_((residual.clamp(min=1e-8) / (per_class > 0).sum(1)).sqrt().view(-1, 1, 1, 1))

    def sampler(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        factor = self._cholesky().to(self.theta.dtype)
        half = randomness.normal(self.shapes[0][0], PREDICTIVE_SAMPLES // 2, 1)
        noise = torch.cat([half, -half], 2)

        def sample(inputs: Tensor) -> Tensor:
            trace = self.forward(inputs)
            whitened = torch.linalg.solve_triangular(factor, trace.inputs[0], upper=False)
            leverage: Tensor = whitened.square_().sum(1)[:, None, None]
            return (trace.logits + leverage.sqrt() * noise) / (1 + leverage).sqrt()

        return sample

    def _cholesky(self) -> Tensor:
        factor, failed = torch.linalg.cholesky_ex(plus_identity(self.scatter, self.prior_precision))
        result: Tensor = factor.masked_fill_(failed.bool()[:, None, None], torch.nan)
        return result

    def multiplications(self) -> int:
        return self.scatter[0].numel()

    @classmethod
    def footprint(cls, widths: Sequence[int], batch_size: int, **arguments: Any) -> int:
        return super().footprint(widths, 4 * max(batch_size, PASS_ROWS)) + 10 * max(widths[1:]) ** 2
