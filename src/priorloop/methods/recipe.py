"""Building a recipe's parts, for a stack of jobs that differ only in numbers."""

import functools
import inspect
import pkgutil
from collections.abc import Sequence
from typing import Any

import torch

from priorloop.errors import PriorloopError
from priorloop.methods.learner import Learner
from priorloop.posteriors import Posterior
from priorloop.randomness import Randomness

PARTS = ("prior", "update", "loss", "rehearsal")
Recipe = dict[str, Any]


def factory(part: dict[str, Any]) -> Any:
    try:
        return pkgutil.resolve_name(part["_target_"])
    except (ImportError, AttributeError, ValueError) as error:
        raise PriorloopError(
            f"{part['_target_']} cannot be imported ({error}). Is its folder on PYTHONPATH?"
        ) from error


def per_member_keys(part: dict[str, Any]) -> list[str]:
    """A part's numbers, which may differ between members, apart from those that it takes as an `int`."""
    sizes = _sizes(factory(part))
    return [key for key, value in part.items() if type(value) in (int, float) and key not in sizes]


@functools.lru_cache(64)
def _sizes(make: Any) -> set[str]:
    """Cached, since a live model is built again whenever it grows."""
    return {each.name for each in inspect.signature(make).parameters.values() if each.annotation in (int, "int")}


def build_learner(recipes: Sequence[Recipe], network: Posterior, randomness: Randomness) -> Learner:
    """The `network` must be on the device already."""
    recipe, device = recipes[0], randomness.device
    recipes = [recipe] * network.members if network.memories else recipes

    def build(name: str) -> Any:
        arguments = {key: value for key, value in recipe[name].items() if key != "_target_"}
        for key in per_member_keys(recipe[name]):
            arguments[key] = torch.tensor([[float(each[name][key])] for each in recipes], device=device)
        return factory(recipe[name])(network, **arguments)

    prior, update, loss, rehearsal = map(build, PARTS)
    return Learner(network, prior, update, randomness, loss, rehearsal, recipe["recursion"], **recipe["learner"]).to(
        device
    )
