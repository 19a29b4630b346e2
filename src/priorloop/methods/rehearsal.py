"""Stand-ins for old classes, where new data lacks them. A quadratic prior cannot know a rival that it never met."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from priorloop.batch import Batch, Preview
from priorloop.methods.class_gaussians import ClassGaussians
from priorloop.methods.losses import Likelihood
from priorloop.methods.parts import Part, Step
from priorloop.posteriors import Posterior
from priorloop.randomness import Randomness

GROUPS, GROUP_SIZE = 32, 8
"""A step draws from so many Gaussians, and so many rows from each."""
BLOCK_VALUES = 2**23
"""Examples are merged into the Gaussians in blocks of about this many values."""


class Rehearsal(Part[Posterior]):
    """This base class rehearses nothing."""

    share: Tensor | None = None
    """(members, 1, 1): the stand-ins' part of the loss, while there are any."""

    def task_size(self, size: int) -> int:
        """With the examples that stand-ins stand for."""
        return size

    def mix(self, gradient: Tensor, step: Step[Posterior]) -> Tensor:
        return gradient


class GaussianRehearsal(Rehearsal):
    """loss = (1 − share)·NLL + share·NLL of draws from class Gaussians, as in SLCA (Zhang et al. 2023).

    Where a task's mix of classes is unlike the past's, draws top it up to the mix of all the rows so far. With n
    new rows of a class and N in all, they stand for ρ·N − n more, where ρ is the largest n/N of any class.
    """

    def __init__(self, network: Posterior, components: int, rank: int) -> None:
        super().__init__(network)
        self.gaussians = ClassGaussians(network.members, components, rank)
        self._likelihood, self._classes = Likelihood(network), network.model.classes

    def preview(self, task: Preview) -> None:
        if self.gaussians.count.numel():
            old, new = self._counts(), task.class_counts[None].float()
            self._top_up(old, new, old + new)

    def task_size(self, size: int) -> int:
        return size if self.share is None else round(size / (1 - float(self.share[0])))

    def notice(self, network: Posterior, batch: Batch, randomness: Randomness) -> None:
        if self.share is not None:
            self.gaussians.make_room(self._classes, batch.inputs.shape[1] - 1)

    def mix(self, gradient: Tensor, step: Step[Posterior]) -> Tensor:
        if self.share is None:
            return gradient
        # A stream of their own, so that one member's need of draws does not shift the others' noise.
        network, randomness = step.network, step.randomness.fork("draws")
        draws, labels = self.gaussians.draw(self._weights, GROUPS, GROUP_SIZE, randomness)
        inputs = nn.functional.pad(draws.mT, (0, 1), value=1).mT
        targets = inputs.new_zeros(len(labels), self._classes, labels.shape[1]).scatter_(1, labels[:, None], 1)
        trace = network.training_pass(inputs, randomness)
        drawn = Step(network, step.batch._replace(inputs=inputs, targets=targets), trace, randomness)
        step.stand_ins = self.share[:, 0]
        return gradient.lerp_(self._likelihood.value_and_gradient(drawn)[1], self.share)

    def absorb(self, network: Posterior, data: Iterable[Batch], randomness: Randomness) -> None:
        block: list[Batch] = []
        for batch in data:
            if len(block) * batch.inputs[0].numel() > BLOCK_VALUES:
                self._add(block)
                block = []
            block.append(batch)
        self._add(block)

    def _add(self, block: list[Batch]) -> None:
        rows = torch.cat([batch.inputs.mT[:, :, :-1] for batch in block], 1)
        labels = torch.cat([batch.targets.argmax(1) for batch in block], 1)
        self.gaussians.add(rows, labels, self._classes, block[0].weight)

    def _counts(self) -> Tensor:
        count = self.gaussians.count
        return nn.functional.pad(count.sum(2), (0, self._classes - count.shape[1]))

    def _top_up(self, old: Tensor, new: Tensor, totals: Tensor, most: float = 1 - 1e-6) -> None:
        """Each is (members, classes). A G-test tells a lopsided mix from chance, and a slight one is let be."""
        size, known = new.sum(1, keepdim=True), (old > 0).sum(1, keepdim=True)
        expected = size * old / old.sum(1, keepdim=True)
        deviance = 2 * torch.xlogy(new, new / expected.clamp(min=1e-9)).sum(1, keepdim=True)
        lopsided = (deviance > known + 4 * known.sqrt()) & (deviance > 0.2 * size)
        lacking = ((new == 0) & (expected > 5) | (new > 0) & (old == 0)).any(1, keepdim=True)
        fullest = (new / totals.clamp(min=1e-9)).amax(1, keepdim=True)
        self._weights = ((fullest * totals - new).clamp(min=1e-6)) * (old > 0)
        added = self._weights.sum(1, keepdim=True)
        share = ((lopsided | lacking) * added / (added + size)).clamp(max=most)
        self.share = share[:, :, None] if share.any() else None


class StreamRehearsal(GaussianRehearsal):
    """For methods that are told of no task. The recent minibatches take its place.

    Merging is too slow for every minibatch, so rows wait until there are about half a class of them. None waits
    in a finished checkpoint.
    """

    RECENT_PER_CLASS, FEWEST_WAITING = 10, 16

    def __init__(self, network: Posterior, components: int, rank: int) -> None:
        super().__init__(network, components, rank)
        self.recent, self.seen = (nn.Buffer(torch.zeros(network.members, self._classes)) for _ in range(2))
        self.waiting: Tensor = nn.Buffer(torch.empty(0))
        """(members, examples, width + 1), with the label in place of the bias's 1."""

    def preview(self, task: Preview) -> None:
        pass

    def task_size(self, size: int) -> int:
        return size

    def notice(self, network: Posterior, batch: Batch, randomness: Randomness) -> None:
        counts = batch.targets.sum(2)
        window = self.RECENT_PER_CLASS * (self.seen + counts > 0).sum(1, keepdim=True)
        self.recent.mul_((-batch.size / window).exp()).add_(counts)
        self.seen.add_(counts)
        if self.gaussians.count.numel():
            old = (self.seen - counts) * (self._counts() > 0)
            self._top_up(old, self.recent, self.seen, most=1 - 1 / max(10, self._classes))
        super().notice(network, batch, randomness)

    def absorb(self, network: Posterior, data: Iterable[Batch], randomness: Randomness) -> None:
        for batch in data:
            rows = batch.inputs.mT.expand(network.members, -1, -1).clone()
            rows[:, :, -1] = batch.targets.argmax(1)
            self.waiting = torch.cat([self.waiting, rows], 1)
        due = max(self.FEWEST_WAITING, float(self.seen[0].sum()) / (2 * self._classes))
        if self.waiting.shape[1] >= due or self.waiting[0].numel() > BLOCK_VALUES // 8:
            self.finish_task(network)

    def finish_task(self, network: Posterior) -> None:
        if self.waiting.numel():
            self.gaussians.add(self.waiting[:, :, :-1], self.waiting[:, :, -1].long(), self._classes)
            self.waiting = self.waiting.new_empty(0)


def rehearsal(
    network: Posterior, wanted: bool, replay: list[int], recursion: str, components: int, rank: int
) -> Rehearsal:
    """Kept examples need no stand-ins, and classes under separate heads are no rivals."""
    if not wanted or any(replay) or network.separate_heads:
        return Rehearsal(network)
    return (StreamRehearsal if recursion == "minibatch" else GaussianRehearsal)(network, components, rank)
