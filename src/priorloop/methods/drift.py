"""Memories for a Kronecker-factored posterior."""

from collections.abc import Iterable

import torch

from priorloop.batch import Batch, Preview
from priorloop.methods.parts import Part
from priorloop.posteriors import KroneckerPosterior
from priorloop.randomness import Randomness


class Fading(Part[KroneckerPosterior]):
    """Once n examples are absorbed, a memory's sums shrink by exp(−rate·n), and its precision with them.

    The memories are judged on each task, or each minibatch, before they learn it.
    """

    def __init__(self, network: KroneckerPosterior, by_task: bool) -> None:
        super().__init__(network)
        self.by_task = by_task

    def preview(self, task: Preview) -> None:
        self._sample = task.sample

    def notice(self, network: KroneckerPosterior, batch: Batch, randomness: Randomness) -> None:
        if network.memories and network.count.any() and (not self.by_task or batch.remaining == 1):
            unseen = self._sample if self.by_task else [batch]
            errors = [each.masked(network.logits(each.inputs))[:, :, 0].softmax(1) - each.targets for each in unseen]
            network.memories.note(torch.cat(errors, 2))

    def absorb(self, network: KroneckerPosterior, data: Iterable[Batch], randomness: Randomness) -> None:
        assert network.memories
        examples = next(iter(data)).task_size if self.by_task else sum(batch.size for batch in data)
        count = (network.count * (-network.memories.rates * examples).exp()).round().clamp(min=1)
        for factors in network.factors:
            factors.inputs.mul_(count / network.count)
            factors.outputs.mul_(count / network.count)
        network.count.copy_(count)
