"""The softmax likelihood, and distillation from the network as it was."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from priorloop.batch import SHUT_OUT, Batch
from priorloop.methods.parts import Loss, Step
from priorloop.posteriors import Posterior
from priorloop.randomness import Randomness


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Each member's mean over samples and examples, for (members, classes, examples) target probabilities."""
    return -(logits.log_softmax(1) * targets[:, :, None]).sum(1).mean((1, 2))


class Likelihood(Loss[Posterior]):
    """The NLL, among the classes that an example competes with."""

    def forward(self, logits: Tensor, step: Step[Posterior]) -> Tensor:
        return cross_entropy(step.batch.masked(logits), step.batch.targets)

    def value_and_gradient(self, step: Step[Posterior]) -> tuple[Tensor, Tensor]:
        """Its gradient is p − y, which spares a small network's step autograd's overhead."""
        if type(self).forward is not Likelihood.forward:
            return super().value_and_gradient(step)
        log_probabilities = step.batch.masked(step.trace.logits).log_softmax(1)
        targets = step.batch.targets[:, :, None]
        count = log_probabilities.shape[2] * log_probabilities.shape[3]
        value = (log_probabilities * targets).sum((1, 2, 3)).div_(-count)
        return value, step.network.gradient(step.trace, log_probabilities.exp_().sub_(targets).div_(count))


class Distillation(Likelihood):
    """Learning without forgetting (Li and Hoiem 2017): NLL + λ·T²·Σ over old heads of CE(softmax(z*/T), softmax(z/T)).

    z* are the logits that the weights at the end of the last task give for today's examples.
    """

    def __init__(self, network: Posterior, strength: Tensor, temperature: Tensor) -> None:
        super().__init__(network)
        self.strength, self.temperature = strength[:, 0], temperature[:, :, None, None]
        self.teacher = nn.Buffer(network.mean.clone())
        self.heads = nn.Buffer(network.mean.new_zeros(network.members, network.model.classes, dtype=torch.int64))
        """Classes that last competed in the same task share a number. Those not yet met have 0."""

    def absorb(self, network: Posterior, data: Iterable[Batch], randomness: Randomness) -> None:
        mask = next(iter(data)).mask
        self.heads[:, slice(None) if mask is None else mask[0, :, 0] == 0] = self.heads.max() + 1
        self.teacher.copy_(network.mean)

    def prepare(self, network: Posterior, task_size: int) -> None:
        numbers = self.heads[0]
        self._masks = [((numbers != head) * SHUT_OUT)[:, None, None] for head in numbers.unique() if head]

    def forward(self, logits: Tensor, step: Step[Posterior]) -> Tensor:
        loss = super().forward(logits, step)
        if not self._masks:
            return loss
        old, new = (
            step.network.model.logits(self.teacher, step.batch.inputs) / self.temperature,
            logits / self.temperature,
        )
        distilled = sum(cross_entropy(new + mask, (old + mask).softmax(1)[:, :, 0]) for mask in self._masks)
        return loss + self.strength * self.temperature.flatten().square() * distilled
