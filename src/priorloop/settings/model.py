"""One job's settings."""

import json
from dataclasses import dataclass
from typing import Any

PER_MEMBER_PARTS = ("prior", "update")
"""The parts whose numbers may differ between the members of a stack."""
COSMETIC_KEYS = ("logger", "trainer", "checkpoint_seconds", "cuda_graph", "experiment", "evaluations")
"""Keys that do not change what is learnt."""


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def identity(config: dict[str, Any]) -> dict[str, Any]:
    """The keys that decide a result, with dotted names."""
    flat = {key: value for key, value in config.items() if key not in (*COSMETIC_KEYS, "data")}
    data = {"data" if key == "name" else f"data.{key}": value for key, value in config["data"].items()}
    return flat | data


@dataclass(frozen=True)
class Settings:
    config: dict[str, Any]
    """The keys that this job uses, as results.json shows them."""
    recipe: dict[str, Any]
    """The parts to build, with their arguments filled in."""

    @property
    def seed(self) -> int:
        return int(self.config["seed"])

    def stack_key(self) -> str:
        """Equal for jobs that differ only in numbers, and so can train as one model."""
        shapes = {
            part: {name: "number" if is_number(value) else value for name, value in self.recipe[part].items()}
            for part in PER_MEMBER_PARTS
        }
        shared = [self.config[key] for key in ("init", "trainer", "cuda_graph", "checkpoint_seconds")]
        return json.dumps([self.recipe | shapes, shared], sort_keys=True)
