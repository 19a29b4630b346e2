"""The Python API: train on arrays, update without the old ones, and predict."""

import logging
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset as TorchDataset

from priorloop.data.encoders import RawEncoder, needs_pretrained
from priorloop.data.intake import Intake
from priorloop.data.readers import Chunk, Options
from priorloop.data.readers.memory import read_labels, read_memory
from priorloop.data.schema import Schema, request_for
from priorloop.data.tensors import as_tensor, raw_dataset, read_pairs
from priorloop.errors import AlreadyLearntError, DivergenceError, PriorloopError
from priorloop.evaluation import Evaluation, Scorer
from priorloop.experiment.assembly import Assembly
from priorloop.models import ModuleModel
from priorloop.models.module import copy_of
from priorloop.posteriors import Posterior
from priorloop.prediction import ClassWeight, Predictions, Predictor
from priorloop.settings.keywords import OWN_MODULE, Folder, by_text, options_among, options_of, resolve_for_arrays
from priorloop.settings.values import validate
from priorloop.storage.checkpoint import Checkpoint, load_finished

log = logging.getLogger(__name__)

__all__ = ["Evaluation", "Model", "Predictions", "load", "train"]


class Model:
    """A trained classifier. Get one from `train` or `load`.

    Example:
        >>> model = train([[0.0], [0.1], [0.9], [1.0]], ["low", "low", "high", "high"], method="conjugate")
        >>> model.update([[0.5], [0.5]], ["middle", "middle"]).classes
        ['high', 'low', 'middle']
        >>> model.predict([[0.5]]).prediction.tolist()
        ['middle']
        >>> model.evaluate([[0.05], [0.95]], ["low", "low"]).accuracy
        0.5
        >>> model.save("model.ckpt")
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        module: nn.Module | None = None,
        config_dir: Folder = None,
        network: Posterior | None = None,
    ) -> None:
        self._module, self._config_dir = module, config_dir
        self._become(checkpoint, network)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_network": None, "_predictors": {}}

    def _become(self, checkpoint: Checkpoint, network: Posterior | None) -> None:
        """`network` is the checkpoint's, if it is built already."""
        self._checkpoint, self._network, self._predictors = checkpoint, network, dict[int | None, Predictor]()

    def _built(self) -> Posterior:
        if self._network is None:
            self._network = self._checkpoint.build_network(self._module)
        return self._network

    @property
    def classes(self) -> list[Any]:
        """As the labels were given."""
        schema = self._checkpoint.schema
        return schema.as_given([schema.classes[output] for output in self._checkpoint.seen_classes])

    @property
    def treatment(self) -> list[str]:
        """How each kind of a module's layers was treated, a line each.

        Example:
            >>> train(torch.eye(2), [0, 1], model=nn.Linear(2, 2), epochs=1).treatment
            ['Linear: Kronecker factors (layer)']
        """
        return list(self._checkpoint.record.scores.get("treatment", ()))

    def update(self, x: Any, y: Any = None, **settings: Any) -> "Model":
        """Learn one more task, with the posterior as the prior, and return this model.

        `x`, `y` and the `settings` are as for `train`. An error changes nothing, and nor do rows already learnt.
        """
        self._config_dir = settings.pop("config_dir", self._config_dir)
        try:
            self._become(*_learn(x, y, settings, self._checkpoint, self._module, self._config_dir))
        except AlreadyLearntError:
            warnings.warn('these rows have been learnt, and are not again without allow="repeats".', stacklevel=2)
        return self

    def predict(self, x: Any, task: int | None = None, class_weight: ClassWeight = None, **options: Any) -> Predictions:
        """Each example's label, probabilities and uncertainty.

        Args:
            x: Examples, in any form that `train` takes.
            task: The head, for a model that has one for each task.
            class_weight: "balanced", or a weight by label, in place of the one that the model was trained with.
            options: How to read `x`, as for `train`.
        """
        predictor, reading = self._predictor(task), options_of(options)
        schema, weights = self._checkpoint.schema, validate({"class_weight": by_text(class_weight)})["class_weight"]
        if isinstance(x, TorchDataset):
            x, _ = _unpacked(x, schema)
        if isinstance(schema.encoder, RawEncoder):
            schema.encoder.check(rows := as_tensor(x))
            return predictor.of_encoded([rows], len(rows), weights)
        return predictor(read_memory(x, None, schema.under(reading).request(False, reading)), reading, weights)

    def evaluate(
        self, x: Any, y: Any = None, task: int | None = None, class_weight: ClassWeight = None, **options: Any
    ) -> Evaluation:
        """Score `x` against its labels `y`, or a Dataset's own. `task`, `class_weight`, `options`: see `predict`."""
        _check_labelled(x, y)
        if isinstance(x, TorchDataset):
            x, y = _unpacked(x, self._checkpoint.schema)
        predictions = self.predict(x, task, class_weight, **options)
        scorer = Scorer(self._predictor(task).names, options_of(options))
        scorer.add(Chunk("y", predictions.entropy, **read_labels(y, len(predictions.entropy))), predictions)
        return scorer.result(predictions.classes)

    def _predictor(self, task: int | None) -> Predictor:
        if task not in self._predictors:
            self._predictors[task] = Predictor(self._checkpoint, task, self._built())
        return self._predictors[task]

    def posterior(self) -> dict[str, dict[str, torch.Tensor]]:
        """The distribution over the weights, by layer. With drift, it is that of the memory that does best now.

        Each layer has its `mean`, as (outputs, inputs + 1) with the bias last, and each weight's `sd` unless the
        method keeps point weights. `kron` and `kron_online` add `input_factor` S and `output_factor` G, where the
        precision is G ⊗ S + prior_precision·I, and a diagonal factor is one row. `conjugate` adds the `covariance`
        that all classes' weights share.

        Example:
            >>> layer = train([[0.0], [0.1], [0.9], [1.0]], [0, 0, 1, 1], hidden=5).posterior()["layer2"]
            >>> layer["mean"].shape, layer["sd"].shape, layer["input_factor"].shape
            (torch.Size([2, 6]), torch.Size([2, 6]), torch.Size([6, 6]))
        """
        network = self._built()
        return {
            block: {name: network.by_job(values)[0].clone() for name, values in parts.items()}
            for block, parts in network.describe().items()
        }

    def module(self) -> nn.Module:
        """A copy of the `nn.Module`, in eval mode, with the posterior's mean as its weights.

        Unlike `predict`, it does not shut out the outputs of classes that have not been learnt.

        Example:
            >>> train(torch.eye(2), [0, 1], model=nn.Linear(2, 2), epochs=1).module()
            Linear(in_features=2, out_features=2, bias=True)
        """
        network = self._checkpoint.build_network(self._module)
        if not isinstance(network.model, ModuleModel):
            raise PriorloopError("this model is priorloop's own MLP, and has no nn.Module.")
        network.model.write(network.mean)
        return network.model.module.eval()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint to `path`, for `load`, `init=` and the commands. It replaces no other kind of file."""
        self._checkpoint.save_as(Path(path).expanduser())


def train(
    x: Any,
    y: Any = None,
    method: str | None = None,
    *,
    model: nn.Module | str | None = None,
    config_dir: Folder = None,
    **settings: Any,
) -> Model:
    """Learn a first task.

    Args:
        x: A data frame, a list of dicts, an array, a sparse matrix, or a torch Dataset of (x, y). Or a list of
            texts, of image files' paths, or of Pillow images.
        y: The labels, unless `x` holds them.
        method: Any of the command line's, or your own from the `method` folder in `config_dir`. The default is
            "kron", or "conjugate" behind a pretrained encoder.
        model: "mlp", "cnn" or "alexnet", or an `nn.Module`. A copy of it is trained, and gets `x` unscaled.
        config_dir: A folder of your own methods, as for --config-dir.
        settings: The command line's keys, with `lambda_` for `lambda`, and Lightning `callbacks` and a `logger`.
            Those that say how to read data drop their `data.`, as in `ignore=["id"]` or `allow="moved"`.

    Example:
        >>> x, y = [[0.0], [0.1], [0.9], [1.0]], ["low", "low", "high", "high"]
        >>> train(x, y, method="conjugate", hidden=20).predict([[0.8]]).prediction.tolist()
        ['high']
    """
    module = copy_of(model) if isinstance(model, nn.Module) else None
    named = {
        key: name
        for key, name in {"method": method, "model": model if module is None else None}.items()
        if name is not None
    }
    checkpoint, network = _learn(x, y, named | settings, None, module, config_dir)
    return Model(checkpoint, module, config_dir, network)


def load(path: str | os.PathLike[str], model: nn.Module | None = None, config_dir: Folder = None) -> Model:
    """Read a checkpoint. It never names code, so your own is given again.

    Args:
        path: A run's model.ckpt, or what `Model.save` wrote.
        model: Your own module, if the checkpoint is of one. Only its layers and frozen weights matter.
        config_dir: The folder of your own method, if the model is to learn on with one.

    Example:
        >>> train([[0.0], [1.0]], [3, 7], method="conjugate").save("model.ckpt")
        >>> load("model.ckpt").classes
        [3, 7]
    """
    checkpoint = load_finished(Path(path).expanduser())
    network = checkpoint.build_network(model)  # now, so that a misfit shows
    return Model(checkpoint, None if model is None else copy_of(model), config_dir, network)


def _learn(
    x: Any, y: Any, settings: dict[str, Any], origin: Checkpoint | None, module: nn.Module | None, config_dir: Folder
) -> tuple[Checkpoint, Posterior | None]:
    """The new checkpoint, and its network where that can predict as it is, which spares factoring it again."""
    _check_labelled(x, y)
    callbacks, loggers = settings.pop("callbacks", ()), settings.pop("logger", ())
    options = options_among(settings)
    schema = origin.schema.under(options) if origin else None
    raw = schema.raw if schema else module is not None
    chunk = None if raw else _read(x, y, schema, options)
    embeddable = bool(chunk and not origin and "method" not in settings and needs_pretrained(chunk, options))
    keywords = settings if module is None else OWN_MODULE | settings
    resolved, options = resolve_for_arrays(keywords, origin.config if origin else None, config_dir, embeddable)
    if chunk is None:
        if settings.get("rehearsal"):
            raise PriorloopError(
                "rehearsal needs priorloop's own encoding, and your module gets its inputs as they are."
            )
        resolved = resolved.without_rehearsal()
        dataset = raw_dataset(x, y, schema, options)
    else:
        dataset = Intake.of_one(chunk, schema, options, resolved.recipe["style"])
    for note in dataset.notes:
        log.info(note)
    if not (callbacks or loggers or resolved.needs_trainer):
        job = Assembly([resolved], dataset, origin, module=module).announce()
        ready = job.device.type == "cpu" and "model" not in resolved.config
        return job.learn_bare(), job.learner.network if ready else None
    from priorloop.experiment.fit import Fit  # Lightning takes seconds to import
    from priorloop.experiment.trainer import Watchers

    watchers = Watchers.of(callbacks, loggers) if callbacks or loggers else None
    (outcome,) = Fit([resolved], dataset, origin, module=module).announce().run(evaluate=False, watchers=watchers)
    if isinstance(outcome, DivergenceError):
        raise outcome
    return outcome, None


def _check_labelled(x: Any, y: Any) -> None:
    if (y is None) != isinstance(x, TorchDataset):
        raise PriorloopError(
            "y: each example needs a label, in y or else in a torch Dataset (not a DataLoader) of (x, y)."
        )


def _unpacked(pairs: TorchDataset[Any], schema: Schema | None) -> tuple[torch.Tensor, list[Any]]:
    """A Dataset's images have their channels first, and priorloop's own models take them last."""
    examples, labels = read_pairs(pairs, keep_inputs=True)
    rows = torch.stack(examples).detach()
    are_images = rows.ndim == 4 and rows.shape[1] in (1, 3) and not (schema and schema.raw)
    return rows.movedim(1, -1) if are_images else rows, labels


def _read(x: Any, y: Any, schema: Schema | None, options: Options) -> Chunk:
    if isinstance(x, TorchDataset):
        x, y = _unpacked(x, schema)
    return read_memory(x, y, request_for(schema, False, options))
