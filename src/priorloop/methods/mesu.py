"""Metaplasticity from synaptic uncertainty."""

import torch
from torch import Tensor

from priorloop.methods.parts import Step, Update
from priorloop.networks.gaussian import GaussianNetwork, inverse_softplus


class Metaplasticity(Update[GaussianNetwork]):
    """MESU (Bonnet et al. 2025), which needs no task boundaries. With g from the summed loss:

    Δμ = lr·[−σ²·g_μ − σ²·μ/(N·σ₀²)] and Δσ = (sigma_lr/2)·[−σ²·g_σ + σ·(σ₀² − σ²)/(N·σ₀²)].

    N is the `memory`, in updates. Gradients are clipped to ±1/σ, as its authors do.
    """

    def __init__(
        self, network: GaussianNetwork, lr: Tensor, sigma_lr: Tensor, prior_sigma: Tensor, memory: Tensor
    ) -> None:
        super().__init__(network, lr)
        self.sigma_lr = sigma_lr
        self.prior_variance = prior_sigma.square()
        self.forgetting = 1 / (memory * self.prior_variance)

    def change(self, gradient: Tensor, rate: Tensor, step: Step[GaussianNetwork]) -> Tensor:
        network, sigma = step.network, step.network.sigma
        gradient[:, 1].div_(network.slope)
        at_mean, at_sigma = gradient.mul_(sigma[:, None] * step.batch.size).clamp_(-1, 1).unbind(1)
        mean_change = at_mean.addcmul_(network.mean * self.forgetting, sigma).mul_(sigma).mul_(-rate[:, 0])
        growth = ((self.prior_variance - network.variance) * self.forgetting).sub_(at_sigma).mul_(self.sigma_lr / 2)
        # σ may shrink a hundredfold in one step, but never through zero.
        new_sigma = growth.add_(1).clamp_(min=0.01).mul_(sigma)
        return torch.stack([mean_change, inverse_softplus(new_sigma).sub_(network.theta[:, 1])], 1)
