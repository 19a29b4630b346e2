"""Scoring predictions against labels, a chunk at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from priorloop.data.labels import UNKNOWN, Classes
from priorloop.data.readers import Chunk, Options
from priorloop.errors import PriorloopError, some_of
from priorloop.prediction import Predictions

OTHER = "(not learnt)"


@dataclass(frozen=True)
class Evaluation:
    """What `Model.evaluate` gives. A label that the model has not learnt is an error, and is left out of the NLL.

    Attributes:
        classes: The labels, in the order of the rows and columns.
        confusion: (classes + 1, classes) counts, by true and predicted class. The last row is of labels not learnt.
        nll: The mean negative log-likelihood.
        ece: The expected calibration error, over 15 equal bins.

    Example:
        >>> scores = Evaluation(["cat", "dog"], np.array([[3, 1], [0, 4], [0, 2]]), nll=0.4, ece=0.1)
        >>> scores.accuracy, scores.recall
        (0.7, {'cat': 0.75, 'dog': 1.0})
    """

    classes: list[Any]
    confusion: NDArray[np.int64]
    nll: float
    ece: float

    @property
    def accuracy(self) -> float:
        """The share of all examples that are right."""
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def recall(self) -> dict[Any, float]:
        """For each class that has examples."""
        rows = zip(self.classes, self.confusion.diagonal().tolist(), self.confusion.sum(1).tolist(), strict=False)
        return {name: right / count for name, right, count in rows if count}


class Scorer:
    def __init__(self, names: Sequence[str], options: Options) -> None:
        self._classes = Classes(names, options)
        self._confusion = np.zeros((len(names) + 1, len(names)), np.int64)
        self._surprise, self._verdicts = 0.0, list[NDArray[np.float32]]()
        self.unknown: dict[str, None] = {}
        """The labels met that the model has not learnt."""

    def add(self, chunk: Chunk, predictions: Predictions) -> None:
        self._source, labels = chunk.source, self._classes.look_up(chunk)
        known, chosen = labels != UNKNOWN, predictions.probabilities.argmax(1)
        np.add.at(self._confusion, (labels, chosen), 1)
        self._surprise -= np.log(predictions.probabilities[known, labels[known]].clip(1e-38), dtype=np.float64).sum()
        self._verdicts.append(np.stack([predictions.confidence, labels == chosen]))
        self.unknown |= dict.fromkeys(np.array(chunk.labels, object)[~known])

    def result(self, classes: list[Any]) -> Evaluation:
        """`classes` are its names, as the caller would have them."""
        from priorloop.reporting.metrics import calibration_error  # torchmetrics is slow to import

        if not (known := self._confusion[:-1].sum()):
            raise PriorloopError(
                f"{self._source}: the model has learnt none of its labels ({some_of(self.unknown)}). "
                "Check data.label, or map them with data.rename."
            )
        ece = calibration_error(*torch.from_numpy(np.concatenate(self._verdicts, 1)))
        return Evaluation(classes, self._confusion, self._surprise / known, float(ece))
