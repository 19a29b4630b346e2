"""What an optimising sweeper is given: validation accuracy, to maximise."""

from typing import Any

from priorloop.errors import PriorloopError
from priorloop.settings import Settings
from priorloop.settings.arguments import key_of


def maximising(overrides: list[str]) -> list[str]:
    """Optuna minimises unless told otherwise."""
    if "hydra/sweeper=optuna" in overrides and "hydra.sweeper.direction" not in map(key_of, overrides):
        return [*overrides, "hydra.sweeper.direction=maximize"]
    return overrides


def check_objective(sweeper: Any, settings: Settings) -> None:
    if "direction" in sweeper and not settings.config["data"]["validation"]:
        raise PriorloopError("this sweeper maximises validation accuracy. Add data.validation=0.1.")
