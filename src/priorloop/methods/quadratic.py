"""Diagonal quadratic penalties on point weights: weight decay, EWC and synaptic intelligence."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from priorloop.batch import Batch
from priorloop.methods.curvature import diagonal_fisher
from priorloop.methods.parts import Prior, Step, without_overshoot
from priorloop.models import Block
from priorloop.posteriors import Posterior
from priorloop.randomness import Randomness


class WeightDecay(Prior[Posterior]):
    """A fixed prior at 0: penalty = (decay/2)·Σ w²."""

    def __init__(self, network: Posterior, decay: Tensor) -> None:
        super().__init__(network)
        self.decay = decay[:, None]

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[Posterior]) -> Tensor:
        return gradient.addcmul_(step.network.theta, self.decay)


class QuadraticPrior(Prior[Posterior]):
    """penalty = (λ/2n)·Σ precision·(w − w*)², where n is the current task's size.

    A subclass says what each task adds to the precision, as a sum over that task's examples.
    """

    def __init__(self, network: Posterior, strength: Tensor) -> None:
        super().__init__(network)
        self.strength = strength
        self.anchor = nn.Buffer(network.mean.clone())
        self.precision = nn.Buffer(torch.zeros_like(network.mean))

    def centre(self) -> Tensor:
        return self.anchor

    def importance(self, network: Posterior, data: Iterable[Batch], randomness: Randomness) -> Tensor:
        raise NotImplementedError

    def absorb(self, network: Posterior, data: Iterable[Batch], randomness: Randomness) -> None:
        self.precision.add_(network.sum_over_processes(self.importance(network, data, randomness)))
        self.anchor.copy_(network.mean)

    def prepare(self, network: Posterior, task_size: int) -> None:
        self._stiffness = (self.precision * self.strength / task_size)[:, None]

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[Posterior]) -> Tensor:
        pulled = gradient.addcmul_(step.network.theta - self.anchor[:, None], self._stiffness)
        return without_overshoot(pulled, rate, self._stiffness)

    def cost_terms(self, step: Step[Posterior]) -> dict[str, Tensor]:
        penalty = (self._stiffness[:, 0] * (step.network.mean - self.anchor).square()).sum(1) / 2
        return {"prior_term": penalty * step.batch.size}

    def treatment(self, network: Posterior, block: Block) -> str:
        return "a diagonal"


class ElasticPrior(QuadraticPrior):
    """Σ over tasks of (λ/2)·F·(w − w_task)², with F the diagonal Fisher (Kirkpatrick et al. 2017).

    A sum of quadratics is one quadratic about their weighted mean, so the state stays one anchor.
    """

    def absorb(self, network: Posterior, data: Iterable[Batch], randomness: Randomness) -> None:
        fisher = diagonal_fisher(network, data, randomness)
        self.precision.add_(fisher)
        self.anchor.lerp_(network.mean, torch.where(self.precision > 0, fisher / self.precision, 1))


class OnlineElasticPrior(QuadraticPrior):
    """F ← retention·F + F_task, about the latest weights (Schwarz et al. 2018)."""

    def __init__(self, network: Posterior, strength: Tensor, retention: Tensor) -> None:
        super().__init__(network, strength)
        self.retention = retention

    def absorb(self, network: Posterior, data: Iterable[Batch], randomness: Randomness) -> None:
        self.precision.mul_(self.retention).add_(diagonal_fisher(network, data, randomness))
        self.anchor.copy_(network.mean)


def elastic_prior(network: Posterior, strength: Tensor, retention: Tensor | None) -> QuadraticPrior:
    return ElasticPrior(network, strength) if retention is None else OnlineElasticPrior(network, strength, retention)


class SynapticPrior(QuadraticPrior):
    """Synaptic intelligence (Zenke et al. 2017): penalty = λ·Σ Ω·(w − w*)².

    Each task adds ω/(Δw² + ξ) to Ω, where ω = Σ −gradient·change is a weight's part in the NLL's fall.
    """

    def __init__(self, network: Posterior, strength: Tensor, xi: Tensor) -> None:
        super().__init__(network, 2 * strength)
        self.xi = xi
        self.path = nn.Buffer(torch.zeros_like(network.theta))

    def track(self, gradient: Tensor, change: Tensor) -> None:
        self.path.addcmul_(gradient, change, value=-1)

    def importance(self, network: Posterior, data: Iterable[Batch], randomness: Randomness) -> Tensor:
        # A negative importance would push the weight away without bound.
        omega = self.path[:, 0].clamp(min=0) / ((network.mean - self.anchor).square() + self.xi)
        self.path.zero_()
        return omega * next(iter(data)).task_size
