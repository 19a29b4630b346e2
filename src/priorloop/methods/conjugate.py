"""Exact recursion for a Gaussian output layer. Any order of the data gives the same posterior."""

from collections.abc import Iterable

import torch
from torch import Tensor

from priorloop.algebra import outer_sum, product
from priorloop.batch import Batch
from priorloop.methods.parts import Prior, Step, Update
from priorloop.posteriors import LinearPosterior
from priorloop.randomness import Randomness


class ConjugatePrior(Prior[LinearPosterior]):
    """precision += Σ h·hᵀ and shift += Σ y·hᵀ, accumulated in float64."""

    def absorb(self, network: LinearPosterior, data: Iterable[Batch], randomness: Randomness) -> None:
        for batch in data:
            features = network.features(batch.inputs)
            network.scatter.add_(outer_sum(features))
            network.shift.add_(product(batch.targets, features.mT))


class ClosedForm(Update[LinearPosterior]):
    """Takes no steps, and solves for the posterior mean when a task ends."""

    def __init__(self, network: LinearPosterior) -> None:
        super().__init__(network, lr=torch.zeros(network.members, 1))

    def change(self, gradient: Tensor, rate: Tensor, step: Step[LinearPosterior]) -> Tensor:
        return torch.zeros_like(gradient)

    def finish_task(self, network: LinearPosterior) -> None:
        network.solve()
