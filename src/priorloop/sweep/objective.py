"""What an optimising sweeper is given: validation accuracy, to maximise."""

from typing import Any

from priorloop.errors import PriorloopError
from priorloop.settings import Settings
from priorloop.settings.arguments import key_of


def searching(overrides: list[str]) -> list[str]:
    """Have Optuna maximise, and give it a seed.

    With a seed, a rerun proposes the same trials, gets the finished ones' scores from their folders, and so resumes.
    """
    if "hydra/sweeper=optuna" not in overrides:
        return overrides
    defaults = ["hydra.sweeper.direction=maximize"]
    defaults += [] if "hydra/sweeper/sampler=grid" in overrides else ["hydra.sweeper.sampler.seed=0"]
    return [*overrides, *(each for each in defaults if key_of(each) not in map(key_of, overrides))]


def check_objective(sweeper: Any, settings: Settings) -> None:
    if "direction" in sweeper and not settings.config["data"]["validation"]:
        raise PriorloopError("this sweeper maximises validation accuracy. Add data.validation=0.1.")
