"""How many minibatches each task gets, and how large they are."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

SMALLEST_BATCH = 4
FEWEST_STEPS = 30


@dataclass(frozen=True)
class Stage:
    """One task's part of the run."""

    examples: int
    batch_size: int
    epochs: int
    start: int
    """The number of its first minibatch."""

    @property
    def batches_per_epoch(self) -> int:
        return math.ceil(self.examples / self.batch_size)

    @property
    def stop(self) -> int:
        return self.start + self.epochs * self.batches_per_epoch


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    shuffle: bool = True
    min_batches: int = 0
    """A small task's minibatches shrink until an epoch has this many."""
    min_steps: int = 0
    """A small task gets more epochs until it has this many minibatches."""
    tapers: bool = False
    """Whether `min_steps` shrinks with a task's share of all the rows so far.

    A small task that is run to convergence finds the directions in which the prior's factors are too soft.
    """
    cumulative: bool = False
    """Whether each stage trains on all tasks so far."""

    def stages(self, task_sizes: Sequence[int], shares: Sequence[float] = ()) -> list[Stage]:
        """A task's share is the largest that it holds of any one class."""
        stages: list[Stage] = []
        for examples in itertools.accumulate(task_sizes) if self.cumulative else task_sizes:
            batch_size = self.batch_size
            if self.min_batches:
                batch_size = min(batch_size, max(SMALLEST_BATCH, examples // self.min_batches))
            steps = self.min_steps
            if self.tapers and shares:
                steps = max(min(steps, FEWEST_STEPS), round(steps * shares[len(stages)]))
            epochs = max(self.epochs, math.ceil(steps / math.ceil(examples / batch_size)))
            stages.append(Stage(examples, batch_size, epochs, stages[-1].stop if stages else 0))
        return stages
