"""The Python API: train on arrays, update without the old ones, and predict."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset as TorchDataset

from priorloop.data.dataset import Dataset, Examples, assemble
from priorloop.data.raw import as_tensor, raw_dataset, read_pairs
from priorloop.data.readers import Request, read_memory
from priorloop.data.schema import Schema
from priorloop.errors import DivergenceError, PriorloopError
from priorloop.models import ModuleModel
from priorloop.models.module import copy_of
from priorloop.prediction import Predictions, Predictor
from priorloop.settings.keywords import OWN_MODULE, Folder, resolve_keywords
from priorloop.storage.checkpoint import Checkpoint, load_finished

__all__ = ["Model", "Predictions", "load", "train"]

_COMMAND_LINE_ONLY = ("data", "scenario", "experiment", "init")


class Model:
    """A trained classifier. Get one from `train` or `load`."""

    def __init__(self, checkpoint: Checkpoint, module: nn.Module | None = None, config_dir: Folder = None) -> None:
        self._checkpoint, self._module, self._config_dir = checkpoint, module, config_dir
        self._predictors: dict[int | None, Predictor] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predictors": {}}

    @property
    def classes(self) -> list[str]:
        return [self._checkpoint.schema.classes[output] for output in self._checkpoint.seen_classes]

    @property
    def treatment(self) -> list[str]:
        """How each kind of a module's layers was treated."""
        return list(self._checkpoint.record.scores.get("treatment", ()))

    def update(self, x: Any, y: Any = None, **settings: Any) -> "Model":
        """Learn one more task, with the posterior as the prior, and return this model. An error changes nothing."""
        self._checkpoint = _learn(x, y, settings, self._checkpoint, self._module, self._config_dir)
        self._predictors.clear()
        return self

    def predict(self, x: Any, task: int | None = None) -> Predictions:
        """`task` picks the head, for a model that has one for each task."""
        if task not in self._predictors:
            self._predictors[task] = Predictor(self._checkpoint, task, self._module)
        predictor, schema = self._predictors[task], self._checkpoint.schema
        if isinstance(x, TorchDataset):
            x = _stacked(read_pairs(x, keep_inputs=True)[0], schema)
        if schema.raw:
            schema.check_raw(rows := as_tensor(x))
            return predictor.of_encoded([rows])
        return predictor("x", read_memory(x, None, schema.request(labelled=False)))

    def module(self) -> nn.Module:
        """A copy of the `nn.Module`, in eval mode, with the posterior's mean as its weights.

        Unlike `predict`, it does not shut out the outputs of classes that have not been learnt.
        """
        network = self._checkpoint.build_network(self._module)
        if not isinstance(network.model, ModuleModel):
            raise PriorloopError("this model is priorloop's own MLP, and has no nn.Module.")
        network.model.write(network.mean)
        return network.model.module.eval()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that `load`, `init=` and `priorloop predict` all read."""
        self._checkpoint.save(Path(path).expanduser())


def train(
    x: Any,
    y: Any = None,
    method: str = "kron",
    *,
    model: nn.Module | str | None = None,
    config_dir: Folder = None,
    **settings: Any,
) -> Model:
    """Learn a first task.

    Args:
        x: An array or a data frame, or a torch Dataset of (x, y).
        y: The labels, unless `x` holds them.
        method: Any of the command line's, or your own from the `method` folder in `config_dir`.
        model: "mlp", "cnn" or "alexnet", or an `nn.Module`. A copy of it is trained, and gets `x` unscaled.
        settings: The command line's keys, with `lambda_` for `lambda`, and Lightning `callbacks` and a `logger`.

    Example:
        >>> x, y = [[0.0], [0.1], [0.9], [1.0]], ["low", "low", "high", "high"]
        >>> train(x, y, method="conjugate", hidden=20).predict([[0.8]]).prediction.tolist()
        ['high']
    """
    module = copy_of(model) if isinstance(model, nn.Module) else None
    named = {} if model is None or module is not None else {"model": model}
    return Model(_learn(x, y, {"method": method, **named, **settings}, None, module, config_dir), module, config_dir)


def load(path: str | os.PathLike[str], model: nn.Module | None = None, config_dir: Folder = None) -> Model:
    """Read a checkpoint. It never names code, so give your own `model`, or your own method's `config_dir`, again."""
    checkpoint = load_finished(Path(path).expanduser())
    checkpoint.build_network(model)  # so that a misfit shows now
    return Model(checkpoint, None if model is None else copy_of(model), config_dir)


def _learn(
    x: Any, y: Any, settings: dict[str, Any], origin: Checkpoint | None, module: nn.Module | None, config_dir: Folder
) -> Checkpoint:
    # Lightning is slow to import, and prediction does without it.
    from priorloop.experiment.fit import Fit
    from priorloop.experiment.trainer import Watchers

    if (y is None) != isinstance(x, TorchDataset):
        raise PriorloopError(
            "y: each example needs a label, in y or else in a torch Dataset (not a DataLoader) of (x, y)."
        )
    exact_labels = bool(settings.pop("exact_labels", False))
    watchers = Watchers.of(settings.pop("callbacks", ()), settings.pop("logger", ()))
    if unusable := [key for key in settings if key.partition(".")[0] in _COMMAND_LINE_ONLY]:
        raise PriorloopError(f"{unusable[0]} is for the command line. Here the arrays are the task.")
    keywords = {"data": "files", "data.train": "x", **({} if module is None else OWN_MODULE), **settings}
    resolved = resolve_keywords(keywords, origin.config if origin else None, config_dir)
    schema = origin.schema if origin else None
    if schema.raw if schema else module is not None:
        dataset = raw_dataset(x, y, schema, exact_labels)
    else:
        dataset = _scaled_dataset(x, y, schema, exact_labels)
    (outcome,) = Fit([resolved], dataset, origin, module=module, watchers=watchers).run(evaluate=False)
    if isinstance(outcome, DivergenceError):
        raise outcome
    return outcome


def _stacked(examples: list[torch.Tensor], schema: Schema | None) -> torch.Tensor:
    """A Dataset's images have their channels first, and priorloop's own models take them last."""
    rows = torch.stack(examples).detach()
    return rows.movedim(1, -1) if rows.ndim == 4 and rows.shape[1] in (1, 3) and not (schema and schema.raw) else rows


def _scaled_dataset(x: Any, y: Any, schema: Schema | None, exact_labels: bool) -> Dataset:
    if isinstance(x, TorchDataset):
        inputs, y = read_pairs(x, keep_inputs=True)
        x = _stacked(inputs, schema)
    request = schema.request(labelled=False) if schema else Request(labelled=False)
    return assemble([Examples.gather("x", read_memory(x, y, request))], [], schema, exact_labels=exact_labels)
