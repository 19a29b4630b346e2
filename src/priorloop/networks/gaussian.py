"""The Bayesian MLP: every weight has its own Gaussian."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.batch import PASS_ROWS
from priorloop.networks.algebra import product
from priorloop.networks.point import PREDICTIVE_SAMPLES, Network, Trace
from priorloop.randomness import Randomness


def inverse_softplus(sigma: Tensor) -> Tensor:
    return sigma + torch.log(-torch.expm1(-sigma))


class GaussianNetwork(Network):
    """w = μ + σ·ε with σ = softplus(ρ) (Blundell et al. 2015). `theta` holds (μ, ρ).

    Each example has weight samples of its own, so its pre-activations are exactly
    N(μ·x, σ²·x²). They are drawn directly (Kingma et al. 2015), and the first layer's two products
    serve all samples.
    """

    sigma: Tensor
    variance: Tensor
    slope: Tensor
    """dσ/dρ"""

    def __init__(self, samples: int, sigma0: float, sigma_per_fan_in: bool = False, **mlp: Any) -> None:
        """σ starts at sigma0, or at sigma0/√fan_in."""
        super().__init__(**mlp)
        self.samples = samples
        sigma = sigma0 / (self.fan_in().sqrt() if sigma_per_fan_in else torch.ones(()))
        rho = inverse_softplus(sigma).expand_as(self.mean)
        self.theta = nn.Parameter(torch.stack([self.mean, rho], 1), requires_grad=False)
        for name in ("sigma", "variance", "slope"):
            self.register_buffer(name, torch.empty_like(self.mean), persistent=False)
        self.register_load_state_dict_post_hook(lambda network, _: network._derive())  # type: ignore[no-untyped-call]
        self._derive()

    def _derive(self) -> None:
        """softplus and its slope share one exponential. Past 20, softplus(ρ) is ρ to rounding."""
        rho = self.theta[:, 1]
        growth = rho.clamp(max=20).exp_()
        torch.maximum(growth.log1p(), rho, out=self.sigma)
        torch.square(self.sigma, out=self.variance)
        torch.div(growth, growth + 1, out=self.slope)

    def move(self, change: Tensor) -> None:
        super().move(change)
        self._derive()

    def standard_deviation(self) -> Tensor:
        return self.sigma

    def training_pass(self, inputs: Tensor, randomness: Randomness) -> Trace:
        units, examples = [outputs for outputs, _ in self.shapes], inputs.shape[-1]
        noise = randomness.noise(sum(units) * self.samples, examples).view(-1, sum(units), self.samples, examples)
        return self._sample(inputs, noise.split_with_sizes(units, 1))

    def sampler(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        noise = [randomness.normal(outputs, PREDICTIVE_SAMPLES, 1) for outputs, _ in self.shapes]
        return lambda inputs: self._sample(inputs, noise).logits

    def multiplications(self) -> int:
        return 2 * (self._sizes[0] + self.samples * sum(self._sizes[1:]))

    @classmethod
    def footprint(cls, widths: Sequence[int], batch_size: int, **arguments: Any) -> int:
        columns = max(arguments["samples"] * batch_size, PREDICTIVE_SAMPLES * PASS_ROWS // 2)
        return 2 * super().footprint(widths, batch_size) + 10 * sum(widths[1:]) * columns

    def _sample(self, inputs: Tensor, noises: Sequence[Tensor]) -> Trace:
        examples = inputs.shape[-1]
        trace = Trace([], inputs)
        layers = zip(self.layers(self.mean), self.layers(self.variance), noises, strict=True)
        for index, (mean, variance, noise) in enumerate(layers):
            if index:
                inputs = self.activate(trace.logits.flatten(2))
            squares = inputs * inputs
            by_sample = (*mean.shape[:2], -1, examples)
            spread = product(variance, squares).sqrt_().view(by_sample)
            trace.logits = torch.addcmul(product(mean, inputs).view(by_sample), spread, noise)
            trace.inputs.append(inputs)
            trace.squares.append(squares)
            trace.noise.append((noise, spread))
        return trace

    def gradient(self, trace: Trace, at_logits: Tensor) -> Tensor:
        """With z = μ·x + s·ε, s = √(σ²·x²) and u = δ·ε/s: ∂μ = δ·xᵀ and ∂σ = σ ⊙ u·(x²)ᵀ."""
        if not trace.noise:  # a pass through the mean weights says nothing about ρ
            at_mean = super().gradient(trace, at_logits)
            return torch.cat([at_mean, torch.zeros_like(at_mean)], 1)
        means, variances = self.layers(self.mean), self.layers(self.variance)
        gradient = torch.empty_like(self.theta)
        at_mean, at_rho = gradient.unbind(1)
        at_means, at_variances = self.layers(at_mean), self.layers(at_rho)
        delta = at_logits
        for index in reversed(range(len(means))):
            inputs, (noise, spread) = trace.inputs[index], trace.noise[index]
            noisy = delta * noise
            if index == 0 and self.samples > 1:
                delta, noisy = delta.sum(2, keepdim=True), noisy.sum(2, keepdim=True)
            delta, noisy = delta.flatten(2), noisy.div_(spread).flatten(2)
            product(noisy, trace.squares[index].mT, out=at_variances[index])
            product(delta, inputs.mT, out=at_means[index])
            if index:
                outputs = inputs[:, :-1]
                at_outputs = product(variances[index].mT[:, :-1], noisy).mul_(outputs)
                at_outputs.baddbmm_(means[index].mT[:, :-1], delta)
                delta = self.activation.chain(at_outputs, outputs).view(len(delta), -1, *at_logits.shape[2:])
        at_rho.mul_(self.sigma).mul_(self.slope)
        return gradient
