"""Update rules that follow the gradient."""

import torch
from torch import Tensor, nn

from priorloop.methods.parts import Step, Update
from priorloop.posteriors import GaussianPosterior, Posterior


class Momentum(Update[Posterior]):
    """v ← 0.9·v + gradient, and θ ← θ − rate·v."""

    def __init__(self, network: Posterior, lr: Tensor, anneal: Tensor) -> None:
        super().__init__(network, lr, anneal)
        self.velocity = nn.Buffer(torch.zeros_like(network.theta))

    def change(self, gradient: Tensor, rate: Tensor, step: Step[Posterior]) -> Tensor:
        return torch.add(gradient, self.velocity, alpha=0.9, out=self.velocity) * -rate

    def finish_task(self, network: Posterior) -> None:
        self.velocity.zero_()


class Adam(Update[Posterior]):
    """Kingma and Ba (2015), with a rate per member, and started afresh on each task."""

    FIRST_DECAY, SECOND_DECAY, EPSILON = 0.9, 0.999, 1e-8
    can_overshoot = False

    def __init__(self, network: Posterior, lr: Tensor, anneal: Tensor) -> None:
        super().__init__(network, lr, anneal)
        self.first = nn.Buffer(torch.zeros_like(network.theta))
        self.second = nn.Buffer(torch.zeros_like(network.theta))
        self.count = nn.Buffer(torch.zeros_like(self.lr))

    def change(self, gradient: Tensor, rate: Tensor, step: Step[Posterior]) -> Tensor:
        self.count.add_(1)
        self.first.lerp_(gradient, 1 - self.FIRST_DECAY)
        self.second.lerp_(gradient * gradient, 1 - self.SECOND_DECAY)
        correction = (1 - self.SECOND_DECAY**self.count).sqrt_()
        size = rate * correction / (self.FIRST_DECAY**self.count - 1)
        return (self.first * size).div_(self.second.sqrt().add_(self.EPSILON * correction))

    def finish_task(self, network: Posterior) -> None:
        for state in self.buffers():
            state.zero_()


def optimizer(network: Posterior, kind: str, lr: Tensor, anneal: Tensor) -> Update[Posterior]:
    rules: dict[str, type[Update[Posterior]]] = {"sgd": Update, "momentum": Momentum, "adam": Adam}
    return rules[kind](network, lr, anneal)


class VariationalDescent(Update[GaussianPosterior]):
    """Plain SGD at `lr` for μ and `rho_lr` for ρ.

    ρ moves by at most ½ a step. Its rate must be large, and a small minibatch's noise could blow σ up.
    """

    def __init__(self, network: GaussianPosterior, lr: Tensor, rho_lr: Tensor, anneal: Tensor) -> None:
        super().__init__(network, lr, anneal)
        self.lr = torch.stack([lr, rho_lr], 1)

    def change(self, gradient: Tensor, rate: Tensor, step: Step[GaussianPosterior]) -> Tensor:
        change = super().change(gradient, rate, step)
        change[:, 1].clamp_(-0.5, 0.5)
        return change


class ScaledDescent(VariationalDescent):
    """μ ← μ − lr·(λ + σ)·∂loss/∂μ, while ρ takes an unscaled step (the gradient-scaling paper, §2.3).

    Certain weights move least. It is plain SGD, since Adam would normalise the scale away.
    """

    def __init__(self, network: GaussianPosterior, lr: Tensor, rho_lr: Tensor, anneal: Tensor, floor: Tensor) -> None:
        super().__init__(network, lr, rho_lr, anneal)
        self.floor = floor

    def rate(self, step: Step[GaussianPosterior]) -> Tensor:
        rate = torch.empty_like(step.network.theta)
        (for_mean, for_rho), (lr, rho_lr) = rate.unbind(1), super().rate(step).unbind(1)
        torch.addcmul(lr * self.floor, step.network.sigma, lr, out=for_mean)
        for_rho.copy_(rho_lr)
        return rate
