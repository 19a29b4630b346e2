"""The minibatch, as the stream hands it to a method."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

SHUT_OUT = -1e4
"""A logit so low that its class has probability 0. Unlike −∞, it can be multiplied by 0."""
TOTAL_VARIANCE = 50.0
"""The most that inputs vary in sum. It is close to MNIST's, so the same rates suit all data."""
PASS_ROWS = 500
"""The examples in each batch of a pass that evaluates, predicts or measures curvature."""


class Batch(NamedTuple):
    """Examples lie along the last axis. A leading axis of length 1 is shared by all members."""

    inputs: Tensor
    """(members, features + 1, examples), where the last feature is the bias's 1, or whatever a user's module reads."""
    targets: Tensor
    """(members, classes, examples), one-hot."""
    mask: Tensor | None
    """Added to the logits, to shut out the classes that an example does not compete with."""
    task_size: Tensor
    """The number of training examples in this task."""
    remaining: Tensor
    """The share of this task's minibatches that is left, this one included."""
    weight: float = 1
    """In a pass over a sample of a task, how many of its examples each one stands for."""

    @property
    def size(self) -> int:
        return self.targets.shape[-1]

    def masked(self, logits: Tensor) -> Tensor:
        """Apply the mask to (members, classes, samples, examples) logits."""
        return logits if self.mask is None else logits + self.mask[:, :, None]


class Preview(NamedTuple):
    """What a method that is told of boundaries may know of a task as it begins."""

    class_counts: Tensor
    minibatches: int
    sample: Iterable[Batch]
