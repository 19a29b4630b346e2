"""A fixed random hidden layer under a Gaussian output layer, whose posterior is exact."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from priorloop.algebra import diagonal, outer_sum, plus_identity, product
from priorloop.batch import Batch
from priorloop.models import Model, Trace
from priorloop.models.features import FEATURES, EmbeddingFeatures, TableFeatures
from priorloop.posteriors.point import PREDICTIVE_SAMPLES, Posterior
from priorloop.posteriors.precision import Precision
from priorloop.randomness import Randomness

GUMBEL_SD = math.pi / math.sqrt(6)
WIDEST_IN_FLOAT64 = 1024
"""A minibatch's sums over more features are taken in float32, for speed, and then added in float64."""
HIGHEST_POWER = 12
GROWTH_BETWEEN_CHOICES = 1.25
"""The precision is chosen again once the examples have grown so, which keeps a small update quick."""


class FeaturePosterior(Posterior):
    """Bayesian linear regression from features h to one-hot targets y, with noise variance s².

    A score's predictive variance is s²·(1 + the leverage of h). Scores are divided by that spread and multiplied
    by a Gumbel's, so that their softmax is about the chance that each is the largest. It needs no held-out data.
    """

    judges_sample = False
    """Whether `solve` has a use for its sample."""

    def __init__(
        self,
        model: Model,
        randomness: Randomness,
        shape: Sequence[int],
        features: str,
        bandwidth: float,
        prior_precision: float | Literal["auto"],
        columns: int = 0,
        embedded: int = 0,
    ) -> None:
        """The `model` is the output layer alone, and `shape` is an example's.

        Only a table has `columns`. The first `embedded` inputs are a pretrained model's outputs.
        """
        super().__init__(model, randomness)
        self.chooses_precision, self.prior_precision = prior_precision == "auto", 1.0
        if not isinstance(prior_precision, str):
            self.prior_precision = prior_precision
        width, randomness = model.blocks[0].shape[1] - 1, randomness.seek("features")
        self.random_features = width - (shape[0] if columns or embedded else 0)
        """They come first. Any others are the inputs themselves."""
        self.hidden_layer: nn.Module
        if embedded:
            self.hidden_layer = EmbeddingFeatures(shape[0], width, bandwidth, columns, randomness, embedded)
        elif columns:
            self.hidden_layer = TableFeatures(shape[0], width, bandwidth, columns, randomness)
        else:
            self.hidden_layer = FEATURES[features](shape, width, bandwidth, randomness)
        self._latest: list[Tensor] = []

    def add(self, inputs: Tensor, targets: Tensor) -> None:
        raise NotImplementedError

    def solve(self, sample: Iterable[Batch] = ()) -> None:
        """Bring the mean up to date with what has been added, for which the `sample` stands."""

    def sharpness(self) -> Tensor:
        """A Gumbel's spread over s."""
        raise NotImplementedError

    def leverage(self, features: Tensor) -> Tensor:
        """hᵀ·covariance·h, laid out to broadcast against logits."""
        raise NotImplementedError

    def row_covariance(self) -> Tensor:
        """Of any one class's weights."""
        raise NotImplementedError

    def describe(self) -> dict[str, dict[str, Tensor]]:
        ((name, block),), covariance = super().describe().items(), self.row_covariance()
        sd = diagonal(covariance).sqrt()[:, None].expand_as(block["mean"])
        return {name: block | {"sd": sd, "covariance": covariance}}

    def hidden(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.hidden_layer.forward(inputs)
        return features

    def features(self, inputs: Tensor) -> Tensor:
        """A minibatch is scored and then absorbed, so the latest features are kept."""
        if not self._latest or self._latest[0] is not inputs:
            self._latest[:] = inputs, self.hidden(inputs)
        return self._latest[1]

    def forward(self, inputs: Tensor) -> Trace:
        trace = super().forward(self.features(inputs))
        trace.logits *= self.sharpness()
        return trace

    def logits(self, inputs: Tensor) -> Tensor:
        return self.forward(inputs).logits

    def training_pass(self, inputs: Tensor, randomness: Randomness, sampled: bool = True) -> Trace:
        return self.forward(inputs)

    def tempered(self, inputs: Tensor) -> Tensor:
        return self.answer(inputs) * self.leverage(self.features(inputs)).add_(1).rsqrt_()

    def sampler(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        noise = self._noise(randomness)

        def sample(inputs: Tensor) -> Tensor:
            leverage = self.leverage(self.features(inputs))
            return (self.logits(inputs) + leverage.sqrt() * noise) / (1 + leverage).sqrt()

        return sample

    def _noise(self, randomness: Randomness) -> Tensor:
        half = randomness.normal(self.model.classes, PREDICTIVE_SAMPLES // 2, 1)
        return torch.cat([half, -half], 2)

    def multiplications(self) -> int:
        return self.model.blocks[0].shape[1] ** 2

    @classmethod
    def footprint(cls, model: Model, rows: int, pass_rows: int, **arguments: Any) -> int:
        width, inputs = model.blocks[0].shape[1], math.prod(arguments["shape"])
        return super().footprint(model, 4 * max(rows, pass_rows), pass_rows) + 10 * width**2 + 4 * width * inputs


class LinearPosterior(FeaturePosterior):
    """Its precision is Λ = Σ h·hᵀ + prior_precision·I, and its mean is (Σ y·hᵀ)·Λ⁻¹."""

    def __init__(self, model: Model, randomness: Randomness, *arguments: Any, **named: Any) -> None:
        super().__init__(model, randomness, *arguments, **named)
        classes, width = model.blocks[0].shape
        self.scatter = nn.Buffer(torch.zeros(self.members, width, width, dtype=torch.float64))
        self.shift = nn.Buffer(torch.zeros(self.members, classes, width, dtype=torch.float64))
        self.input_axes = {"scatter": 2, "shift": 1}
        self.noise_sd = nn.Buffer(torch.ones(self.members, 1, 1, 1))
        self.factored: Precision | None = None
        """Λ, while it is up to date."""
        self.carries_factor = False
        """Whether a few examples may be added to it. No checkpoint has it, so a resumed run would round otherwise."""
        kinds = torch.arange(width)[None] < self.random_features
        if isinstance(self.hidden_layer, EmbeddingFeatures) and self.hidden_layer.of_columns.any():
            kinds = torch.cat([kinds & ~self.hidden_layer.of_columns, self.hidden_layer.of_columns[None]])
        self.kinds = nn.Buffer(kinds, persistent=False)
        """(kinds, features): those that share a chosen precision: the random ones, and those of other columns."""
        self.choice = nn.Buffer(torch.zeros(self.members, len(kinds) + 1)) if self.chooses_precision else None
        """The base-2 logarithm of each kind's precision, and then the examples that chose them."""

    def go_live(self, earlier: Posterior | None) -> None:
        self.carries_factor, self.factored = True, earlier.factored if isinstance(earlier, LinearPosterior) else None

    def add(self, inputs: Tensor, targets: Tensor) -> None:
        if (features := self.features(inputs)).shape[1] <= WIDEST_IN_FLOAT64:
            features = features.double()
        self.scatter.add_(outer_sum(features))
        self.shift.add_(product(targets.to(features.dtype), features.mT))
        self.factored = self.factored.plus(features) if self.factored and self.carries_factor else None

    def solve(self, sample: Iterable[Batch] = ()) -> None:
        """Also sets s² to the value under which the data is most likely."""
        for member, choice in enumerate(() if self.choice is None else self.choice):
            if (examples := self.shift[member, :, -1].sum()) >= GROWTH_BETWEEN_CHOICES * choice[-1]:
                powers = self._choose(self.scatter[member], self.shift[member], choice[:-1].long().tolist())
                choice.copy_(choice.new_tensor([*powers, examples]))
                self.factored = None
        mean = self._factored().solve(self.shift.mT).mT
        per_class = self.shift[:, :, -1]  # the bias's feature is 1, so its sums count examples
        residual = 1 - (mean * self.shift).sum((1, 2)) / per_class.sum(1)
        self.mean.copy_(mean.flatten(1))
        self.noise_sd.copy_((residual.clamp(min=1e-8) / (per_class > 0).sum(1)).sqrt().view(-1, 1, 1, 1))

    def sharpness(self) -> Tensor:
        return GUMBEL_SD / self.noise_sd

    def leverage(self, features: Tensor) -> Tensor:
        return self._factored().leverage(features)[:, None, None]

    def row_covariance(self) -> Tensor:
        identity = torch.eye(self.scatter.shape[1]).to(self.scatter)
        return self._factored().solve(identity) * self.noise_sd[:, 0].square()

    def _choose(self, scatter: Tensor, shift: Tensor, start: list[int]) -> list[int]:
        """Climb the evidence (MacKay 1992) by factors of 2, and take half of each best precision, or at least 1.

        The evidence is of a regression, and a classifier does better with a little less shrinkage.
        """
        examples = shift[:, -1].sum()

        @functools.cache
        def surprise(*powers: int) -> float:
            precisions = self._precisions(scatter.new_tensor([powers]))
            root = torch.linalg.cholesky_ex(plus_identity(scatter[None], precisions)).L[0]
            residual = 1 - torch.linalg.solve_triangular(root, shift.T, upper=False).square().sum() / examples
            volume = 2 * root.diagonal().log().sum() - precisions.log().sum()
            return float(examples * residual.clamp(min=1e-8).log() + volume)

        def better_than(powers: list[int]) -> list[int] | None:
            for kind, step in itertools.product(reversed(range(len(powers))), (1, -1)):
                near = [power + step * (place == kind) for place, power in enumerate(powers)]
                if 1 <= near[kind] <= HIGHEST_POWER and surprise(*near) < surprise(*powers):
                    return near
            return None

        best = [power + 1 for power in start]
        while better := better_than(best):
            best = better
        return [power - 1 for power in best]

    def _precisions(self, powers: Tensor) -> Tensor:
        return torch.exp2(powers @ self.kinds.to(powers.dtype))

    def _factored(self) -> Precision:
        if self.factored is None:
            precisions = self.prior_precision if self.choice is None else self._precisions(self.choice[:, :-1])
            self.factored = Precision.of(plus_identity(self.scatter, precisions))
        return self.factored
