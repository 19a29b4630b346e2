"""Every weight has its own Gaussian."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.models import Block, Model, Trace
from priorloop.posteriors.point import PREDICTIVE_SAMPLES, Posterior
from priorloop.randomness import Randomness


def inverse_softplus(sigma: Tensor) -> Tensor:
    return sigma + torch.log(-torch.expm1(-sigma))


class GaussianPosterior(Posterior):
    """w = μ + σ·ε with σ = softplus(ρ) (Blundell et al. 2015). `theta` holds (μ, ρ)."""

    sigma: Tensor
    variance: Tensor
    slope: Tensor
    """dσ/dρ"""

    def __init__(
        self, model: Model, randomness: Randomness, samples: int, sigma0: float, sigma_per_fan_in: bool = False
    ) -> None:
        """σ starts at sigma0, or at sigma0/√fan_in."""
        super().__init__(model, randomness)
        self.samples = samples
        sigma = sigma0 / (model.fan_in().sqrt() if sigma_per_fan_in else torch.ones(()))
        rho = inverse_softplus(sigma).expand_as(self.mean)
        self.theta = nn.Parameter(torch.stack([self.mean, rho], 1), requires_grad=False)
        for name in ("sigma", "variance", "slope"):
            self.register_buffer(name, torch.empty_like(self.mean), persistent=False)
        self.register_load_state_dict_post_hook(_derive_after_loading)  # type: ignore[no-untyped-call]
        self.derive()

    def derive(self) -> None:
        """softplus and its slope share one exponential. Past 20, softplus(ρ) is ρ to rounding."""
        rho = self.theta[:, 1]
        growth = rho.clamp(max=20).exp_()
        torch.maximum(growth.log1p(), rho, out=self.sigma)
        torch.square(self.sigma, out=self.variance)
        torch.div(growth, growth + 1, out=self.slope)

    def move(self, change: Tensor) -> None:
        super().move(change)
        self.derive()

    def training_pass(self, inputs: Tensor, randomness: Randomness, sampled: bool = True) -> Trace:
        if not sampled:
            return super().training_pass(inputs, randomness)
        noise = self.model.noise(randomness, self.samples, inputs.shape[-1])
        return self.model.noisy_pass(self.mean, self.variance, inputs, noise, training=True)

    def gradient(self, trace: Trace, at_logits: Tensor) -> Tensor:
        gradient = trace.gradient(at_logits)
        if gradient.shape[1] == 1:  # a pass through the mean weights says nothing about ρ
            return torch.cat([gradient, torch.zeros_like(gradient)], 1)
        gradient[:, 1].mul_(self.sigma).mul_(self.slope)
        return gradient

    def sampler(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        noise = self.model.noise(randomness, PREDICTIVE_SAMPLES, None)
        return lambda inputs: self.model.noisy_pass(self.mean, self.variance, inputs, noise, training=False).logits

    def standard_deviation(self) -> Tensor:
        return self.sigma

    def treatment(self, block: Block) -> str:
        return f"a Gaussian for each weight, sampled for each {'example' if block.kind == 'dense' else 'minibatch'}"

    def multiplications(self) -> int:
        return self.model.multiplications(self.samples)

    @classmethod
    def footprint(cls, model: Model, rows: int, pass_rows: int, **arguments: Any) -> int:
        columns = max(arguments["samples"] * rows, PREDICTIVE_SAMPLES * pass_rows // 2)
        outputs = sum(block.shape[0] * block.positions for block in model.layers)
        return 2 * super().footprint(model, rows, pass_rows) + 10 * outputs * columns


def _derive_after_loading(network: GaussianPosterior, keys: object) -> None:
    network.derive()
