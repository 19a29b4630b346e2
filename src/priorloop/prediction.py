"""Predictions with uncertainty, from a checkpoint alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from priorloop.batch import PASS_ROWS
from priorloop.data.readers import Chunk, read_file
from priorloop.devices import threads_for
from priorloop.errors import PriorloopError
from priorloop.randomness import Randomness
from priorloop.storage.atomic import replacing
from priorloop.storage.checkpoint import Checkpoint
from priorloop.storage.tables import as_text, csv_bytes


@dataclass(frozen=True)
class Predictions:
    """A row for each example. Entropies are in nats."""

    classes: list[str]
    probabilities: NDArray[np.float32]
    """(examples, classes): the mean over samples from the posterior."""
    entropy: NDArray[np.float32]
    epistemic: NDArray[np.float32]
    """The mutual information between the label and the weights. It is 0 for point weights."""

    @property
    def prediction(self) -> NDArray[np.str_]:
        labels: NDArray[np.str_] = np.array(self.classes)[self.probabilities.argmax(1)]
        return labels

    @property
    def confidence(self) -> NDArray[np.float32]:
        highest: NDArray[np.float32] = self.probabilities.max(1)
        return highest


class Predictor:
    """A checkpoint's posterior predictive, on the CPU. `task` picks a head, for a model that has several."""

    def __init__(self, checkpoint: Checkpoint, task: int | None = None, module: nn.Module | None = None) -> None:
        self.schema = checkpoint.schema
        self._outputs = _head(checkpoint, task)
        self.classes = [self.schema.classes[output] for output in self._outputs]
        randomness = Randomness([checkpoint.config["seed"]])
        network = checkpoint.build_network(module)
        self._rows = checkpoint.config["batch_size"] if "model" in checkpoint.config else PASS_ROWS
        self._work = self._rows * network.multiplications()
        with threads_for(self._work):
            self._sampler = network.sampler(randomness.seek("predict"))

    def __call__(self, source: object, chunks: Iterable[Chunk]) -> Predictions:
        return self.of_encoded(self.schema.encode(source, chunk) for chunk in chunks)

    def of_encoded(self, blocks: Iterable[Tensor]) -> Predictions:
        with threads_for(self._work):
            pieces = [self._measure(rows) for block in blocks for rows in block.split(self._rows)]
        return Predictions(self.classes, *(torch.cat(each).numpy() for each in zip(*pieces, strict=True)))

    def _measure(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        samples = self._sampler(inputs.movedim(0, -1)[None])[0, self._outputs].softmax(0)
        probabilities = samples.mean(1)
        entropy = torch.special.entr(probabilities).sum(0)
        return probabilities.T, entropy, (entropy - torch.special.entr(samples).sum(0).mean(0)).clamp(min=0)

    def write_csv(self, source: Path, output: Path) -> int:
        """Predict a file chunk by chunk, and return the number of rows. `output` appears only when it is whole."""
        count = 0
        with replacing(output) as file:
            for chunk in read_file(source, self.schema.request(labelled=False)):
                if not count:
                    header = [
                        "prediction",
                        "confidence",
                        "entropy",
                        "epistemic",
                        *(f"p_{name}" for name in self.classes),
                    ]
                    file.write(csv_bytes([header + (["file"] if chunk.files and source.is_dir() else [])]))
                file.write(csv_bytes(_rows(self(source, [chunk]), chunk if source.is_dir() else None)))
                count += len(chunk.features)
        return count


def _rows(predictions: Predictions, images: Chunk | None) -> Iterator[tuple[object, ...]]:
    names = np.array([as_text(name) for name in predictions.classes], dtype=object)
    numbers = [predictions.confidence, predictions.entropy, predictions.epistemic, *predictions.probabilities.T]
    files = [map(as_text, images.files)] if images and images.files else []
    formatted = (map("{:.7g}".format, column.tolist()) for column in numbers)
    return zip(names[predictions.probabilities.argmax(1)], *formatted, *files, strict=True)


def _head(checkpoint: Checkpoint, task: int | None) -> list[int]:
    heads = checkpoint.heads
    if heads is None and task is None:
        return checkpoint.seen_classes
    if heads is None:
        raise PriorloopError("task= picks a head, and this model has only one. Remove it.")
    if task is None or not 1 <= task <= len(heads):
        raise PriorloopError(f"this model has a head for each task. Pick one with task=1 to task={len(heads)}.")
    return heads[task - 1]
