"""From a recipe's or a checkpoint's plain values, which name nothing to import, to a posterior."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from priorloop.errors import PriorloopError
from priorloop.models import BUILT_IN, MLP, Model, ModuleModel
from priorloop.models.features import USUAL_WIDTH, waves_for
from priorloop.models.module import copy_of
from priorloop.posteriors import (
    EmbeddingPosterior,
    GaussianPosterior,
    KalmanPosterior,
    KroneckerPosterior,
    LinearPosterior,
    Posterior,
)
from priorloop.posteriors.memories import Memories
from priorloop.randomness import Randomness

POSTERIORS: dict[str, type[Posterior]] = {
    "point": Posterior,
    "gaussian": GaussianPosterior,
    "kronecker": KroneckerPosterior,
    "conjugate": LinearPosterior,
}
FILTERED_COLUMNS = 100
"""A table of up to so many is filtered, which suits a row at a time. Sums are faster for wide data in bulk."""
TABLES_VARIANCE = 0.03
"""A column's flags always sum to 1. Without a floor, a month or category that sets none would seem wholly alien."""
MLP_KEYS = inspect.signature(MLP).parameters.keys() - {"shape", "classes"}


class Examples(Protocol):
    """What a model must know of the data."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def classes(self) -> list[str]: ...
    @property
    def module_shape(self) -> tuple[int, ...]: ...
    @property
    def columns(self) -> int: ...
    @property
    def embedded(self) -> int: ...
    @property
    def widest_factor(self) -> float: ...
    def for_module(self, inputs: Tensor) -> Tensor: ...
    def placeholder(self) -> Tensor: ...


@dataclass(frozen=True)
class Blueprint:
    """A model, and the posterior to put on it. It holds no weights yet, so its memory can be checked first."""

    model: Model
    kind: type[Posterior]
    arguments: dict[str, Any]
    memories: Sequence[float] = ()
    """Each member's rate of forgetting, for a job that drifts."""

    @classmethod
    def of(cls, network: dict[str, Any], model: Model) -> "Blueprint":
        """`network` holds the posterior's `kind` and its arguments."""
        arguments = {
            key: value for key, value in network.items() if key not in ("kind", "drift", "memories", *MLP_KEYS)
        }
        kind, memories = POSTERIORS[network["kind"]], network["memories"] if network.get("drift") else ()
        if kind is LinearPosterior and arguments["embedded"] and not memories:
            kind = EmbeddingPosterior
        elif arguments.pop("quadratic", 0):
            raise PriorloopError("quadratic is for texts and photos, with features=auto and no drift. Remove it.")
        elif kind is LinearPosterior and (memories or 0 < arguments["columns"] <= FILTERED_COLUMNS):
            kind = KalmanPosterior
        return cls(model, kind, arguments, memories)

    def footprint(self, rows: int, pass_rows: int) -> int:
        """In bytes, for one job."""
        return 4 * max(1, len(self.memories)) * self.kind.footprint(self.model, rows, pass_rows, **self.arguments)

    def build(self, randomness: Randomness) -> Posterior:
        if not self.memories:
            return self.kind(self.model, randomness, **self.arguments)
        network = self.kind(self.model, Randomness([*randomness.seeds] * len(self.memories)), **self.arguments)
        network.memories = Memories(self.memories)
        return network


def draw_up(
    network: dict[str, Any],
    model: dict[str, Any],
    data: Examples,
    seed: int,
    module: nn.Module | None,
    bfloat16: bool = False,
) -> Blueprint:
    """`model` holds a built-in model's `name` and arguments. The user's own `module` is copied, to the CPU."""
    if module is None and model["name"] == "mlp":
        return _for_mlp(network, data)
    own = _built_in(model, data, seed) if module is None else copy_of(module).cpu()
    forward = functools.partial(_call, data.for_module)
    return Blueprint.of(network, ModuleModel(own, forward, data.placeholder(), len(data.classes), bfloat16))


def _for_mlp(network: dict[str, Any], data: Examples) -> Blueprint:
    mlp, classes = {key: network[key] for key in MLP_KEYS if key in network}, len(data.classes)
    if (kind := POSTERIORS[network["kind"]]) is not LinearPosterior:
        model = MLP(data.shape, classes, **mlp)
        model.widest_factor = data.widest_factor
        floor = {"least_variance": TABLES_VARIANCE} if kind is KroneckerPosterior and data.columns else {}
        return Blueprint.of(network | floor, model)
    columns, embedded = (data.columns, data.embedded) if network["features"] == "auto" else (0, 0)
    usual = waves_for(columns) + (USUAL_WIDTH if embedded or not columns else 0)
    hidden = [usual] if mlp["hidden"] == "auto" else mlp["hidden"]
    if len(hidden) != 1:
        raise PriorloopError(f"hidden={hidden}: random features have exactly one hidden layer.")
    head = MLP([hidden[0] + (data.shape[0] if columns or embedded else 0)], classes, hidden=[], init_scale=0)
    return Blueprint.of(network | {"shape": data.shape, "columns": columns, "embedded": embedded}, head)


def _built_in(model: dict[str, Any], data: Examples, seed: int) -> nn.Module:
    if len(data.module_shape) != 3:
        raise PriorloopError(f"model={model['name']} needs images, and these examples have shape {data.shape}.")
    make, arguments = BUILT_IN[model["name"]], model.get("arguments", {})
    module = seeded(lambda: make(data.module_shape, len(data.classes), **arguments), seed)
    return module.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def seeded(make: Callable[[], nn.Module], seed: int) -> nn.Module:
    with Randomness([seed]).seek("weights").globally():
        return make()


def _call(for_module: Callable[[Tensor], Tensor], module: nn.Module, inputs: Tensor) -> Any:
    return module(for_module(inputs))
