"""Exact recursion for a Gaussian output layer. Any order of the data gives the same posterior."""

from collections.abc import Iterable

import torch
from torch import Tensor

from priorloop.batch import Batch, Preview
from priorloop.methods.parts import Prior, Step, Update
from priorloop.posteriors import FeaturePosterior
from priorloop.randomness import Randomness


class ConjugatePrior(Prior[FeaturePosterior]):
    """The posterior takes the examples in itself."""

    def absorb(self, network: FeaturePosterior, data: Iterable[Batch], randomness: Randomness) -> None:
        for batch in data:
            network.add(batch.inputs, batch.targets)


class ClosedForm(Update[FeaturePosterior]):
    """Takes no steps, and solves for the posterior mean when a task ends."""

    def __init__(self, network: FeaturePosterior) -> None:
        super().__init__(network, lr=torch.zeros(network.members, 1))
        self._sample: Iterable[Batch] = ()

    def preview(self, task: Preview) -> None:
        self._sample = task.sample

    def change(self, gradient: Tensor, rate: Tensor, step: Step[FeaturePosterior]) -> Tensor:
        return torch.zeros_like(gradient)

    def finish_task(self, network: FeaturePosterior) -> None:
        sample, self._sample = self._sample, ()
        network.solve(sample)
