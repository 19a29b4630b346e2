"""Which classes an example competes with in the softmax."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from priorloop.batch import SHUT_OUT


class ClassMasks:
    """Makes each `Batch.mask`.

    Only classes seen so far compete, so a new class's weights meet it untouched. Where nothing
    stands in for old classes, a task of several known classes leaves out those that it lacks, and so does not
    unlearn them. With heads, an example competes within its own.
    """

    def __init__(
        self, counts: Tensor, heads: list[list[int]] | None, earlier_classes: Sequence[int], old_examples: bool
    ) -> None:
        """`counts` are (tasks, classes). `old_examples` says whether minibatches have some, kept or drawn."""
        present, classes = list(counts > 0), counts.shape[1]
        earlier = torch.zeros_like(present[0])
        earlier[list(earlier_classes)] = True
        self._before = list(itertools.accumulate(present, torch.logical_or, initial=earlier))
        self.seen = self._before[1:]
        self.before_the_run = _mask(earlier)
        self.when_judging = [_mask(seen) for seen in self.seen]
        self.when_learning = [
            _mask(seen if old_examples or here.sum() < 2 or (seen != before).any() else here)
            for here, seen, before in zip(present, self.seen, self._before, strict=False)
        ]
        later = zip(present[1:], self._before[1:], strict=False)
        self.hide_a_task = not heads and any(not (here & before).any() for here, before in later)
        """Whether some task's classes are all shut out until it begins, so that nothing can transfer to it."""
        self._heads = None
        if heads:
            self._heads = torch.full((classes, classes), SHUT_OUT, device=counts.device)
            for head in heads:
                self._heads[torch.tensor(head)[:, None], head] = 0

    def arrivals(self, task: int, labels: Tensor) -> Tensor:
        """For a task's (members, examples) labels, where each class first occurs: −1 if before the task."""
        never = labels.shape[1]
        places = torch.arange(never, device=labels.device).expand_as(labels)
        first = torch.where(self._before[task], -1, never).repeat(len(labels), 1)
        return first.scatter_reduce_(1, labels, places, "amin")

    @staticmethod
    def met_so_far(arrivals: Tensor, examples: int) -> Tensor:
        """The mask for a learner that must not be told what a task will hold."""
        return ((arrivals >= examples) * SHUT_OUT)[:, :, None]

    def within_heads(self, mask: Tensor | None, labels: Tensor) -> Tensor | None:
        return mask if self._heads is None else self._heads[labels].mT


def _mask(allowed: Tensor) -> Tensor | None:
    return None if allowed.all() else (~allowed * SHUT_OUT)[None, :, None]
