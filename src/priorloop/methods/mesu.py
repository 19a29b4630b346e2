"""Metaplasticity from synaptic uncertainty."""

import torch
from torch import Tensor, nn

from priorloop.methods.parts import Step, Update
from priorloop.posteriors.gaussian import GaussianPosterior, inverse_softplus


class Metaplasticity(Update[GaussianPosterior]):
    """MESU (Bonnet et al. 2025), which needs no task boundaries. With g from the summed loss:

    Δμ = lr·[−σ²·g_μ − σ²·μ/(N·σ₀²)] and Δσ = (sigma_lr/2)·[−σ²·g_σ + σ·(σ₀² − σ²)/(N·σ₀²)].

    N is the `memory`, in updates. Gradients are clipped to ±1/σ, as its authors do. μ is counted from
    a module's own weights, which a return to 0 would erase.
    """

    def __init__(
        self, network: GaussianPosterior, lr: Tensor, sigma_lr: Tensor, prior_sigma: Tensor, memory: Tensor
    ) -> None:
        super().__init__(network, lr)
        self.sigma_lr = sigma_lr
        self.prior_variance = prior_sigma.square()
        self.forgetting = 1 / (memory * self.prior_variance)
        self.centre = nn.Buffer(network.mean.clone()) if network.model.starts_at_prior else None

    def change(self, gradient: Tensor, rate: Tensor, step: Step[GaussianPosterior]) -> Tensor:
        network, sigma = step.network, step.network.sigma
        gradient[:, 1].div_(network.slope)
        at_mean, at_sigma = gradient.mul_(sigma[:, None] * step.batch.size).clamp_(-1, 1).unbind(1)
        offset = network.mean if self.centre is None else network.mean - self.centre
        mean_change = at_mean.addcmul_(offset * self.forgetting, sigma).mul_(sigma).mul_(-rate[:, 0])
        growth = ((self.prior_variance - network.variance) * self.forgetting).sub_(at_sigma).mul_(self.sigma_lr / 2)
        # σ may shrink a hundredfold in one step, but never through zero.
        new_sigma = growth.add_(1).clamp_(min=0.01).mul_(sigma)
        return torch.stack([mean_change, inverse_softplus(new_sigma).sub_(network.theta[:, 1])], 1)
