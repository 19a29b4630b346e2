"""A fixed random hidden layer under a Gaussian output layer, whose posterior is exact."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.algebra import plus_identity
from priorloop.models import Model, Trace
from priorloop.models.features import FEATURES
from priorloop.posteriors.point import PREDICTIVE_SAMPLES, Posterior
from priorloop.randomness import Randomness

GUMBEL_SD = math.pi / math.sqrt(6)


class LinearPosterior(Posterior):
    """Bayesian linear regression from features h to one-hot targets y, with noise variance s².

    Its precision is Λ = Σ h·hᵀ + prior_precision·I, and its mean is (Σ y·hᵀ)·Λ⁻¹. A score's predictive
    variance is s²·(1 + hᵀΛ⁻¹h). Scores are divided by that spread and multiplied by a Gumbel's, so
    that their softmax is about the chance that each is the largest. It needs no held-out data.
    """

    def __init__(
        self,
        model: Model,
        randomness: Randomness,
        shape: Sequence[int],
        features: str,
        bandwidth: float,
        prior_precision: float,
    ) -> None:
        """The `model` is the output layer alone, and `shape` is an example's."""
        super().__init__(model, randomness)
        self.prior_precision = prior_precision
        classes, width = model.blocks[0].shape
        self.hidden_layer = FEATURES[features](shape, width - 1, bandwidth, randomness.seek("features"))
        self._latest: tuple[Tensor, Tensor] | None = None
        self.scatter = nn.Buffer(torch.zeros(self.members, width, width, dtype=torch.float64))
        self.shift = nn.Buffer(torch.zeros(self.members, classes, width, dtype=torch.float64))
        self.noise_sd = nn.Buffer(torch.ones(self.members, 1, 1, 1))

    def features(self, inputs: Tensor) -> Tensor:
        """A minibatch is scored and then absorbed, so the latest features are kept."""
        if self._latest is None or self._latest[0] is not inputs:
            self._latest = inputs, nn.functional.pad(self.hidden_layer(inputs), (0, 0, 0, 1), value=1)
        return self._latest[1]

    def forward(self, inputs: Tensor) -> Trace:
        trace = super().forward(self.features(inputs))
        trace.logits *= GUMBEL_SD / self.noise_sd
        return trace

    def logits(self, inputs: Tensor) -> Tensor:
        return self.forward(inputs).logits

    def training_pass(self, inputs: Tensor, randomness: Randomness, sampled: bool = True) -> Trace:
        return self.forward(inputs)

    def solve(self) -> None:
        """Set the mean from the sums, and s² to the value under which the data is most likely."""
        mean = torch.cholesky_solve(self.shift.mT, self._cholesky()).mT
        per_class = self.shift[:, :, -1]  # the bias's feature is 1, so its sums count examples
        residual = 1 - (mean * self.shift).sum((1, 2)) / per_class.sum(1)
        self.mean.copy_(mean.flatten(1))
        self.noise_sd.copy_((residual.clamp(min=1e-8) / (per_class > 0).sum(1)).sqrt().view(-1, 1, 1, 1))

    def sampler(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        factor = self._cholesky().to(self.theta.dtype)
        half = randomness.normal(self.model.classes, PREDICTIVE_SAMPLES // 2, 1)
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
    def footprint(cls, model: Model, rows: int, pass_rows: int, **arguments: Any) -> int:
        width, inputs = model.blocks[0].shape[1], math.prod(arguments["shape"])
        return super().footprint(model, 4 * max(rows, pass_rows), pass_rows) + 10 * width**2 + 4 * width * inputs
