"""One job's settings."""

from dataclasses import dataclass, replace
from typing import Any

from priorloop.settings.values import TRAINER_KEYS

COSMETIC_KEYS = ("logger", "trainer", "checkpoint_seconds", "cuda_graph", "experiment", "evaluations")
"""Keys that do not change what is learnt."""
LIGHTNINGS_OWN = TRAINER_KEYS - {"accelerator", "devices", "enable_progress_bar", "precision"}
"""The trainer's keys that the bare loop cannot serve."""
UNSAID: dict[str, object] = {"class_order": "natural", "encoder": "auto", "class_weight": None}
UNSAID |= dict.fromkeys(("flip", "crop", "at_once", "smoothing", "drift", "rehearsal", "replay_total", "quadratic"), 0)
"""Keys that say nothing at these values, so that a run is the same with or without them."""


def identity(config: dict[str, Any]) -> dict[str, Any]:
    """The keys that decide a result, with dotted names."""
    flat = {key: value for key, value in config.items() if key not in COSMETIC_KEYS and value != UNSAID.get(key, ...)}
    groups = {group: flat.pop(group, {}) for group in ("data", "model")}
    return flat | {
        group if key == "name" else f"{group}.{key}": value
        for group, keys in groups.items()
        for key, value in keys.items()
    }


@dataclass(frozen=True)
class Settings:
    config: dict[str, Any]
    """The keys that this job uses, as results.json shows them."""
    recipe: dict[str, Any]
    """The parts to build, with their arguments filled in."""
    prior_keys: frozenset[str] = frozenset()

    def without_rehearsal(self) -> "Settings":
        config = self.config | {"rehearsal": False} if "rehearsal" in self.config else self.config
        return replace(
            self, config=config, recipe=self.recipe | {"rehearsal": self.recipe["rehearsal"] | {"wanted": False}}
        )

    @property
    def prequential(self) -> bool:
        """Whether a live model takes its rows in order, in place of a Trainer."""
        return bool(self.recipe.get("prequential"))

    @property
    def needs_trainer(self) -> bool:
        """Whether it asks for anything that only a run under Lightning does."""
        return any([self.config["cuda_graph"], *map(self.config["trainer"].get, LIGHTNINGS_OWN)])

    @property
    def seed(self) -> int:
        return int(self.config["seed"])
