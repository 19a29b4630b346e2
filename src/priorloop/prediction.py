"""Predictions with uncertainty, from a checkpoint alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from priorloop.batch import PASS_ROWS
from priorloop.data.checks import check_moves
from priorloop.data.labels import log_weights
from priorloop.data.readers import Chunk, Options
from priorloop.data.readers.chunk import rows_per_chunk
from priorloop.devices import computing
from priorloop.errors import PriorloopError
from priorloop.posteriors import Posterior
from priorloop.randomness import Randomness
from priorloop.storage.checkpoint import Checkpoint

ClassWeight = str | Mapping[Any, float] | None


@dataclass(frozen=True)
class Predictions:
    """What `Model.predict` gives, with a row for each example. Entropies are in nats.

    Attributes:
        classes: The labels, in the order of the columns.
        probabilities: (examples, classes), the mean over samples from the posterior.
        entropy: All the uncertainty.
        epistemic: The mutual information between the label and the weights. It is 0 for point weights.
        novelty: The share of training examples that lie closer to a class. Only `conjugate` on an encoder has it.

    Example:
        >>> zeros = np.zeros(2)
        >>> found = Predictions(["cat", "dog"], np.array([[0.9, 0.1], [0.4, 0.6]]), zeros, zeros, np.array([0.3, 0.99]))
        >>> found.prediction.tolist(), found.confidence.tolist(), found.none_of_these.tolist()
        (['cat', 'dog'], [0.9, 0.6], [False, True])
    """

    classes: list[Any]
    probabilities: NDArray[np.float32]
    entropy: NDArray[np.float32]
    epistemic: NDArray[np.float32]
    novelty: NDArray[np.float32] | None = None

    @property
    def none_of_these(self) -> NDArray[np.bool_]:
        """Whether each example seems to be of no known class. About 1 in 20 of those that are known seem so too."""
        if self.novelty is None:
            raise PriorloopError(
                "none_of_these needs method=conjugate on texts or photos, no drift, and 20 distinct examples, "
                "with two or more a class."
            )
        return self.novelty > 0.95

    @property
    def prediction(self) -> NDArray[Any]:
        """Each example's likeliest label."""
        labels: NDArray[Any] = np.array(self.classes)[self.probabilities.argmax(1)]
        return labels

    @property
    def confidence(self) -> NDArray[np.float32]:
        """That label's probability."""
        highest: NDArray[np.float32] = self.probabilities.max(1)
        return highest


class Predictor:
    """A checkpoint's posterior predictive, on the CPU.

    `task` picks a head, for a model that has several. `network` is the checkpoint's, if the caller has built it.
    """

    def __init__(self, checkpoint: Checkpoint, task: int | None = None, network: Posterior | None = None) -> None:
        self.schema, self._class_weight = checkpoint.schema, checkpoint.config.get("class_weight")
        self._drifts = bool(checkpoint.config.get("drift"))
        self.outputs = _head(checkpoint, task)
        self.names = [self.schema.classes[output] for output in self.outputs]
        self.classes = self.schema.as_given(self.names)
        randomness = Randomness([checkpoint.config["seed"]])
        self._network = network = checkpoint.build_network() if network is None else network
        self._rows = checkpoint.config["batch_size"] if "model" in checkpoint.config else PASS_ROWS
        self._work = self._rows * network.multiplications()
        with computing(self._work):
            self._sampler = network.predictive(randomness.seek("predict"))

    def __call__(self, chunk: Chunk, options: Options, class_weight: ClassWeight = None) -> Predictions:
        schema = self.schema.under(options)
        cells = schema.encoder.read(chunk, options)
        if "moved" not in options.allow and not self._drifts:
            check_moves(chunk.source, schema, cells)
        step = self._rows * max(1, rows_per_chunk(schema.width) // self._rows)
        blocks = (cells.part(slice(start, start + step)) for start in range(0, len(chunk), step))
        return self.of_encoded(map(schema.encoder.encode, blocks), len(chunk), class_weight)

    def of_encoded(self, blocks: Iterable[Tensor], count: int, class_weight: ClassWeight = None) -> Predictions:
        weights = log_weights(
            class_weight or self._class_weight, self.schema.classes, self.schema.history.counts, bool(class_weight)
        )
        offsets = torch.tensor(weights)[self.outputs, None, None]
        # Filled in place: small results kept between large passes would fragment the heap, and double the memory.
        columns, done = list[Tensor](), 0
        with computing(self._work):
            for rows in (rows for block in blocks for rows in block.split(self._rows)):
                measures = self._measure(rows, offsets)
                columns = columns or [each.new_empty(count, *each.shape[1:]) for each in measures]
                for column, measure in zip(columns, measures, strict=True):
                    column[done : done + len(rows)] = measure
                done += len(rows)
        return Predictions(self.classes, *(column.numpy() for column in columns))

    def _measure(self, rows: Tensor, offsets: Tensor) -> list[Tensor]:
        samples = (self._sampler(inputs := rows.movedim(0, -1)[None])[0, self.outputs] + offsets).softmax(0)
        probabilities = samples.mean(1)
        entropy = torch.special.entr(probabilities).sum(0)
        epistemic = (entropy - torch.special.entr(samples).sum(0).mean(0)).clamp(min=0)
        novelty = self._network.novelty(inputs)
        return [probabilities.T, entropy, epistemic, *([] if novelty is None else [novelty[0]])]


def _head(checkpoint: Checkpoint, task: int | None) -> list[int]:
    heads = checkpoint.heads
    if heads is None and task is None:
        return checkpoint.seen_classes
    if heads is None:
        raise PriorloopError("task= picks a head, and this model has only one. Remove it.")
    if task is None or not 1 <= task <= len(heads):
        raise PriorloopError(f"this model has a head for each task. Pick one with task=1 to task={len(heads)}.")
    return heads[task - 1]
