"""How many minibatches each task gets, and how large they are."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

SMALLEST_BATCH = 4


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
    cumulative: bool = False
    """Whether each stage trains on all tasks so far."""

    def stages(self, task_sizes: Sequence[int]) -> list[Stage]:
        stages: list[Stage] = []
        for examples in itertools.accumulate(task_sizes) if self.cumulative else task_sizes:
            batch_size = self.batch_size
            if self.min_batches:
                batch_size = min(batch_size, max(SMALLEST_BATCH, examples // self.min_batches))
            epochs = max(self.epochs, math.ceil(self.min_steps / math.ceil(examples / batch_size)))
            stages.append(Stage(examples, batch_size, epochs, stages[-1].stop if stages else 0))
        return stages
