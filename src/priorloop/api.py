"""The Python API: train on arrays, update without the old ones, and predict."""

import json
import os
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from priorloop.data.dataset import Examples, assemble
from priorloop.data.readers import Request, read_memory
from priorloop.errors import DivergenceError, PriorloopError
from priorloop.prediction import Predictions, Predictor
from priorloop.settings import hydra_session, resolve
from priorloop.settings.arguments import prepare
from priorloop.storage.checkpoint import Checkpoint, load_finished

__all__ = ["Model", "Predictions", "load", "train"]

_COMMAND_LINE_ONLY = ("data", "scenario", "experiment", "init", "logger")


class Model:
    """A trained classifier. Get one from `train` or `load`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._predictors: dict[int | None, Predictor] = {}

    @property
    def classes(self) -> list[str]:
        return [self._checkpoint.schema.classes[output] for output in self._checkpoint.seen_classes]

    def update(self, x: ArrayLike, y: ArrayLike, **settings: Any) -> "Model":
        """Learn one more task, with the posterior as the prior, and return this model. An error changes nothing."""
        self._checkpoint = _learn(x, y, settings, self._checkpoint)
        self._predictors.clear()
        return self

    def predict(self, x: ArrayLike, task: int | None = None) -> Predictions:
        """`task` picks the head, for a model that has one for each task."""
        if task not in self._predictors:
            self._predictors[task] = Predictor(self._checkpoint, task)
        return self._predictors[task]("x", read_memory(x, None, self._checkpoint.schema.request(labelled=False)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that `load`, `init=` and `priorloop predict` all read."""
        self._checkpoint.save(Path(path).expanduser())


def train(x: ArrayLike, y: ArrayLike, method: str = "kron", **settings: Any) -> Model:
    """Learn a first task from an array or data frame `x` and its labels `y`.

    `settings` are the command line's keys, with `lambda_` for `lambda`.
    """
    return Model(_learn(x, y, {"method": method, **settings}, None))


def load(path: str | os.PathLike[str]) -> Model:
    return Model(load_finished(Path(path).expanduser()))


def _learn(x: ArrayLike, y: ArrayLike, settings: dict[str, Any], origin: Checkpoint | None) -> Checkpoint:
    from priorloop.experiment.fit import Fit  # Lightning is slow to import, and prediction does without it

    if y is None:
        raise PriorloopError("y: each example needs a label.")
    exact_labels = bool(settings.pop("exact_labels", False))
    if unusable := [key for key in settings if key.partition(".")[0] in _COMMAND_LINE_ONLY]:
        raise PriorloopError(f"{unusable[0]} is for the command line. Here the arrays are the task.")
    typed = [f"{key.removesuffix('_')}={_spell(value)}" for key, value in settings.items()]
    with hydra_session():
        resolved = resolve(
            list(map(prepare, ["data=files", "data.train=x", *typed])), origin.config if origin else None
        )
    schema = origin.schema if origin else None
    request = schema.request(labelled=False) if schema else Request(labelled=False)
    dataset = assemble([Examples.gather("x", read_memory(x, y, request))], [], schema, exact_labels=exact_labels)
    (outcome,) = Fit([resolved], dataset, origin).run(evaluate=False)
    if isinstance(outcome, DivergenceError):
        raise outcome
    return outcome


def _spell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=lambda array: array.tolist())
