"""The live learner, under scikit-learn's conventions."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from priorloop.data.encoders import Cells, TableEncoder
from priorloop.data.intake import Intake
from priorloop.data.readers import Chunk, Options
from priorloop.data.readers.chunk import label_text
from priorloop.data.readers.memory import as_array, read_labels, read_memory
from priorloop.errors import PriorloopError
from priorloop.experiment.live import Live
from priorloop.prediction import Predictions, Predictor
from priorloop.settings import Settings
from priorloop.settings.keywords import resolve_for_arrays
from priorloop.storage.checkpoint import Checkpoint, load_finished

PREDICTED_ROWS = 2000


class InputError(PriorloopError, ValueError):
    """Bad input, as the kind of error that scikit-learn raises."""


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that keeps learning, a row or a batch at a time, without its old data.

    Args:
        method: "conjugate", which is exact and the fastest, "kron_online", "kron", or another of the MLP's.
        drift: Whether the future looks like the recent past, so that old data may fade.
        class_weight: "balanced", or a weight by label, which multiplies that class's odds.
        random_state: The seed.
        settings: The method's keys, such as `hidden`, and those for reading a frame, such as `ignore`.

    Example:
        >>> classifier = Classifier(drift=True).partial_fit([[0.0]], ["low"]).partial_fit([[1.0]], ["high"])
        >>> classifier.predict([[0.1], [0.9]]).tolist()
        ['low', 'high']
        >>> classifier.fit([[0.0], [1.0]], [3, 7]).save("model.ckpt")
        >>> Classifier.load("model.ckpt").predict_proba([[0.0]]).argmax(1).tolist()
        [0]
        >>> near, far = classifier.predict_uncertainty([[0.0], [3.0]]).entropy
        >>> bool(near < far)
        True
    """

    classes_: NDArray[Any]
    _live: Live
    _predictor: Predictor | None
    _changed: bool

    def __init__(
        self,
        method: str = "conjugate",
        *,
        drift: bool = False,
        class_weight: str | dict[Any, float] | None = None,
        random_state: int | None = 0,
        **settings: Any,
    ) -> None:
        self.method, self.drift, self.class_weight, self.random_state = method, drift, class_weight, random_state
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(super().get_params(deep)) | self._settings

    def set_params(self, **parameters: Any) -> Self:
        """They take effect at the next `fit`, `partial_fit` or prediction. The network's own wait for a `fit`."""
        named = {key: parameters.pop(key) for key in self._get_param_names() if key in parameters}
        self._settings, self._changed = self._settings | parameters, True
        return super().set_params(**named)  # type: ignore[no-any-return]

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and learn the examples `X` with their labels `y`, as `priorloop train` learns a file."""
        with _AS_INPUT_ERROR:
            live = self._new_live()
            labels, chunk = _label_values(y), self._read(X, live, y)
            live.start_from(Intake.of_one(chunk, None, live.options, live.settings.recipe["style"]))
        self._adopt(live, X, chunk)
        return self._note(labels)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn more of `X` and `y`, as few as one row. New classes need no notice, though `classes` may list them."""
        with _AS_INPUT_ERROR:
            fitted, labels = self.__sklearn_is_fitted__(), _label_values(y)
            live = self._current(learning=True) if fitted else self._new_live()
            if fitted and any(type(self._known.get(label, label)) is not type(label) for label in set(labels)):
                y = labels = [self._known.get(label, label) for label in labels]  # True is 1, and is spelt otherwise
            chunk = self._read(X, live, y)
            live.learn(chunk)
        if live is not getattr(self, "_live", None):
            self._adopt(live, X, chunk)
        elif len(chunk.column_names or ()) > self.n_features_in_:
            self._name_features(X, chunk)
        return self._note(labels, () if classes is None else as_array(classes).tolist())

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each example in `X`."""
        choices = self._ask(Live.choices, X)
        return self._arrived.take(choices)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """For `X`, (examples, classes) in the order of `classes_`, from the mean weights with no sampling."""
        return self._in_order(self._ask(Live.probabilities, X))

    def predict_uncertainty(self, X: Any) -> Predictions:
        """What `priorloop predict` gives for `X`: the mean over the posterior's samples, `entropy` and `epistemic`.

        The first call after learning is slower, as it has to refresh the posterior's covariance.
        """
        check_is_fitted(self)
        with _AS_INPUT_ERROR:
            live = self._current()
            self._predictor = self._predictor or Predictor(live.checkpoint())
            found = self._predictor(self._read(X, live), live.reading.allowing("moved"))
        return replace(found, classes=self.classes_.tolist(), probabilities=self._in_order(found.probabilities))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint to `path`, for `Classifier.load`, `priorloop.load` or the command line."""
        check_is_fitted(self)
        self._current().checkpoint().save_as(Path(path).expanduser())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Classifier":
        """Go on from the checkpoint at `path`, which may be any of the MLP that has one head."""
        stored = load_finished(Path(path).expanduser())
        config = stored.config
        own = {"drift": config.get("drift", False), "class_weight": config.get("class_weight")}
        classifier = cls(config["method"], random_state=config["seed"], **own)
        live = classifier._new_live(stored)
        classifier._adopt(live, None, None)
        # So that a clone is trained as this model was.
        defaults, learnt = classifier._new_live().settings.config, live.settings.config
        keys = learnt.keys() - {"data", "seed", *own}
        classifier._settings = {key: learnt[key] for key in keys if learnt[key] != defaults.get(key)}
        classifier._known = {label: label for label in classifier._note(()).classes_.tolist()}
        return classifier

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_live")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        accepted = tags.input_tags
        accepted.allow_nan = accepted.sparse = accepted.string = accepted.categorical = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__()) | ({"_predictor": None} if self.__sklearn_is_fitted__() else {})

    def _new_live(self, origin: Checkpoint | None = None) -> Live:
        return Live(*self._resolve(origin.config if origin else None), origin)

    def _resolve(self, inherited: dict[str, Any] | None) -> tuple[Settings, Options]:
        """Respelt labels are not joined, as scikit-learn's users would not expect it."""
        on = {
            key: value
            for key in ("drift", "class_weight")
            if (value := getattr(self, key)) or (inherited or {}).get(key)
        }
        keywords = {"method": self.method, "seed": self.random_state or 0, "exact_labels": True, **on}
        return resolve_for_arrays(keywords | self._settings, inherited)

    def _current(self, learning: bool = False) -> Live:
        """Parameters that this model cannot take stop it from learning on, and not from being used."""
        if self._changed:
            try:
                self._live = self._live.with_settings(*self._resolve(self._live.settings.config))
                self._changed, self._predictor = False, None
            except PriorloopError:
                if learning:
                    raise
        return self._live

    def _adopt(self, live: Live, X: Any, chunk: Chunk | None) -> None:
        self._live, self._changed, self._labels = live, False, dict[str, Any]()
        self._known, self._announced = dict[Any, Any](), dict[str, Any]()
        self._name_features(X, chunk)

    def _name_features(self, X: Any, chunk: Chunk | None) -> None:
        schema, names = self._live.schema, None
        if chunk is not None:
            names = list(X.columns) if hasattr(X, "columns") else chunk.column_names
            self.n_features_in_ = len(names) if names else math.prod(chunk.features.shape[1:])
        elif isinstance(encoder := schema.encoder, TableEncoder):
            names, self.n_features_in_ = list(encoder.all_names) if encoder.named else None, len(encoder.all_names)
        else:
            self.n_features_in_ = schema.width
        self.__dict__.pop("feature_names_in_", None)
        if names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)

    def _note(self, labels: Sequence[Any], announced: Sequence[Any] = ()) -> Self:
        """Keep `classes_` sorted, and as they were given. The model's outputs are texts, in order of arrival."""
        self._predictor, schema = None, self._live.schema
        if not self._known.keys() >= {*labels, *announced} or schema.classes is not getattr(self, "_names", None):
            self._known = {label: label for label in [*labels, *announced]} | self._known
            self._labels |= {label_text(label): label for label in labels}
            self._announced |= {label_text(label): label for label in announced}
            typed = zip(schema.classes, schema.as_given(schema.classes), strict=True)
            values = self._announced | {name: self._labels.get(name, value) for name, value in typed}
            self.classes_, places = np.unique(np.array(list(values.values())), return_inverse=True)
            place_of = dict(zip(values, places.tolist(), strict=True))
            self._names, self._places = schema.classes, np.array([place_of[name] for name in schema.classes])
            self._arrived: NDArray[Any] = self.classes_[self._places]
        return self

    def _in_order(self, probabilities: NDArray[Any]) -> NDArray[Any]:
        ordered = np.zeros((len(probabilities), len(self.classes_)), probabilities.dtype)
        ordered[:, self._places] = probabilities
        return ordered

    def _ask(self, question: Callable[[Live, Cells], NDArray[Any]], X: Any) -> NDArray[Any]:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        with _AS_INPUT_ERROR:
            live = self._current()
            cells = live.schema.encoder.read(self._read(X, live), live.reading)
        if len(cells.numbers) <= PREDICTED_ROWS:
            return question(live, cells)
        starts = range(0, len(cells.numbers), PREDICTED_ROWS)
        return np.concatenate([question(live, cells.part(slice(at, at + PREDICTED_ROWS))) for at in starts])

    def _read(self, X: Any, live: Live, y: Any = None) -> Chunk:
        if (numbers := self._as_numbers(X, live)) is not None:
            return Chunk("X", numbers, **({} if y is None else read_labels(y, len(numbers))))
        return read_memory(X, y, live.request(labelled=False), lambda array: self._vetted(array, live))

    def _vetted(self, X: NDArray[Any], live: Live) -> Any:
        """A bare array is refused in scikit-learn's own words, and takes the names of the columns that were fitted."""
        if X.ndim < 2 or not X.size or X.dtype.kind == "c":
            check_array(X)
        if not (live.started and X.ndim == 2 and live.schema.columns):
            return X
        if X.shape[1] != (width := self.n_features_in_):
            raise PriorloopError(f"X has {X.shape[1]} features, but Classifier is expecting {width} features as input.")
        return dict(zip(self.feature_names_in_, X.T, strict=True)) if hasattr(self, "feature_names_in_") else X

    def _as_numbers(self, X: Any, live: Live) -> NDArray[Any] | None:
        """The usual rows of a stream, which need no reader: numbers alone, in the model's own columns."""
        if not (live.settled and isinstance(encoder := live.schema.encoder, TableEncoder) and encoder.all_numbers):
            return None
        if hasattr(X, "iloc") and X.ndim == 2 and X.columns.tolist() == encoder.column_names:
            X = X.to_numpy()
        fits = type(X) is np.ndarray and X.shape[1:] == (len(encoder.columns),) == (self.n_features_in_,)
        return X if fits and X.dtype.kind in "fiu" and len(X) else None


def _label_values(y: Any) -> list[Any]:
    if y is None:
        raise InputError("Classifier requires y to be passed, but the target y is None.")
    if (labels := as_array(y)).ndim == 2 and labels.shape[1] == 1:
        warnings.warn("A column-vector y was passed when a 1d array was expected.", DataConversionWarning, stacklevel=3)
    values: list[Any] = labels.ravel().tolist()
    if labels.dtype.kind in "fc" and not all(each != each or float.is_integer(each.real) for each in set(values)):
        raise InputError("Unknown label type: continuous. Labels that are floats must be whole numbers.")
    return values


class _AsInputError:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, PriorloopError):
            raise InputError(str(error)) from None


_AS_INPUT_ERROR = _AsInputError()
