"""Replaying the training step as a CUDA graph, which spares a small network its launch overhead."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from priorloop.batch import Batch
from priorloop.methods import Learner

Capture = Callable[[Callable[[], Tensor], Learner], tuple[Callable[[], None], Tensor]]
"""Records a step without taking it. It returns the replay, and the tensor that each replay fills."""


def capture_cuda_graph(step: Callable[[], Tensor], learner: Learner) -> tuple[Callable[[], None], Tensor]:
    graph = torch.cuda.CUDAGraph()
    for generator in learner.randomness.generators.values():
        graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        loss = step()
    return graph.replay, loss


@dataclass
class _Recording:
    batch: Batch
    replay: Callable[[], None]
    loss: Tensor


class GraphedStep:
    """Stands in for `Learner.step`. Each shape of minibatch runs eagerly at first, and is then recorded."""

    EAGER_STEPS = 3

    def __init__(self, learner: Learner, capture: Capture = capture_cuda_graph) -> None:
        self.learner, self.capture = learner, capture
        self.forget()

    def forget(self) -> None:
        """Drop the graphs, which point at tensors that a new task replaces."""
        self._seen: dict[object, int] = {}
        self._recordings: dict[object, _Recording] = {}

    def __call__(self, batch: Batch, warm: bool) -> Tensor:
        key = warm, batch.inputs.shape
        if key not in self._recordings:
            self._seen[key] = self._seen.get(key, 0) + 1
            if self._seen[key] <= self.EAGER_STEPS:
                return self.learner.step(batch, warm)
            fixed = Batch._make(each.clone() if isinstance(each, Tensor) else each for each in batch)
            self._recordings[key] = _Recording(
                fixed, *self.capture(lambda: self.learner.step(fixed, warm), self.learner)
            )
        recording = self._recordings[key]
        for slot, tensor in zip(recording.batch, batch, strict=True):
            if isinstance(slot, Tensor) and isinstance(tensor, Tensor):
                slot.copy_(tensor)
        recording.replay()
        return recording.loss.clone()
