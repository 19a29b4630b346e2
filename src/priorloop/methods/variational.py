"""Priors for a Gaussian posterior, under loss = NLL + kl_weight·KL(q ‖ prior)/n.

The KL is a sum over weights, and n counts the examples that the prior will absorb: a task's, or a minibatch's.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from priorloop.batch import Batch
from priorloop.methods.parts import Prior, Step, without_overshoot
from priorloop.posteriors import GaussianPosterior
from priorloop.randomness import Randomness

LOG_2PI = math.log(2 * math.pi)


class GaussianPrior(Prior[GaussianPosterior]):
    """N(μ*, σ*²) for each weight, from N(0, sigma²), or about a module's own weights.

    Absorbing is θ* ← θ (Son, Kim and Zhang 2016).
    KL = Σ log(σ*/σ) + (σ² + (μ − μ*)²)/(2σ*²) − ½, and its gradient is taken in closed form.
    """

    def __init__(self, network: GaussianPosterior, sigma: Tensor, kl_weight: Tensor, recursion: str) -> None:
        super().__init__(network)
        self.kl_weight = kl_weight
        self.per_minibatch = recursion == "minibatch"
        self.mean = nn.Buffer(network.mean.clone() if network.model.starts_at_prior else torch.zeros_like(network.mean))
        self.variance = nn.Buffer(sigma.square().expand_as(network.mean).clone())

    def absorb(self, network: GaussianPosterior, data: Iterable[Batch], randomness: Randomness) -> None:
        self.mean.copy_(network.mean)
        self.variance.copy_(network.variance)

    def weight(self, step: Step[GaussianPosterior]) -> Tensor:
        examples = step.batch.size if self.per_minibatch else step.batch.task_size
        return self.kl_weight / step.with_stand_ins(examples)

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[GaussianPosterior]) -> Tensor:
        network, weight = step.network, self.weight(step)
        stiffness = torch.empty_like(gradient)
        at_mean, at_rho = gradient.unbind(1)
        inward = torch.div(weight, self.variance, out=stiffness[:, 0])
        outward = weight / network.variance
        at_mean.addcmul_(network.mean - self.mean, inward)
        at_rho.addcmul_((inward - outward).mul_(network.sigma), network.slope)
        torch.mul(outward.add_(inward).mul_(network.slope), network.slope, out=stiffness[:, 1])
        return without_overshoot(gradient, rate, stiffness)

    def cost_terms(self, step: Step[GaussianPosterior]) -> dict[str, Tensor]:
        """E[log q(w|θ)] and E[−log P(w)], whose sum is the KL."""
        share = (self.weight(step) * step.batch.size)[:, 0].double()
        log_posterior = -0.5 * (step.network.variance.log() + LOG_2PI + 1)
        return {
            "posterior_term": share * log_posterior.sum(1, dtype=torch.float64),
            "prior_term": share * self.cross_entropy(step.network).sum(1, dtype=torch.float64),
        }

    def cross_entropy(self, network: GaussianPosterior) -> Tensor:
        distance = network.variance + (network.mean - self.mean).square()
        return 0.5 * (self.variance.log() + LOG_2PI + distance / self.variance)


class MixturePrior(GaussianPrior):
    """0.8·N(μ*, σ*²) + 0.2·N(μ*, 10²). Its KL has no closed form, so each step draws the weights once.

    The wide part bounds the pull on a weight, so no step needs damping.
    """

    WIDE_SHARE, WIDE_VARIANCE = 0.2, 100.0

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[GaussianPosterior]) -> Tensor:
        network, weight = step.network, self.weight(step)
        noise = step.randomness.noise(1, self.mean.shape[1])[:, 0]
        offset = torch.addcmul(network.mean - self.mean, network.sigma, noise)
        narrow = self._log_odds_of_narrow(offset).sigmoid_()
        pull = (1 / self.variance - 1 / self.WIDE_VARIANCE).mul_(narrow).add_(1 / self.WIDE_VARIANCE).mul_(offset)
        gradient[:, 0].addcmul_(pull, weight)
        gradient[:, 1].addcmul_(pull.mul_(noise).sub_(1 / network.sigma), network.slope * weight)
        return gradient

    def cross_entropy(self, network: GaussianPosterior) -> Tensor:
        """By three-point Gauss-Hermite quadrature, so that drawing a curve uses up no noise."""
        nodes = torch.tensor([-(3**0.5), 0, 3**0.5], device=self.mean.device)[:, None, None]
        offset = network.mean - self.mean + nodes * network.sigma
        wide = math.log(self.WIDE_SHARE) - 0.5 * (
            LOG_2PI + math.log(self.WIDE_VARIANCE) + offset**2 / self.WIDE_VARIANCE
        )
        low, middle, high = (wide + nn.functional.softplus(self._log_odds_of_narrow(offset))).unbind()
        return -(low + 4 * middle + high) / 6

    def _log_odds_of_narrow(self, offset: Tensor) -> Tensor:
        at_centre = math.log((1 - self.WIDE_SHARE) / self.WIDE_SHARE * self.WIDE_VARIANCE**0.5)
        exponent = (offset * offset).mul_(1 / self.variance - 1 / self.WIDE_VARIANCE).add_(self.variance.log())
        return exponent.mul_(-0.5).add_(at_centre)


def variational_prior(
    network: GaussianPosterior, kind: str, sigma: Tensor, kl_weight: Tensor, recursion: str
) -> GaussianPrior:
    return {"gaussian": GaussianPrior, "mixture": MixturePrior}[kind](network, sigma, kl_weight, recursion)
