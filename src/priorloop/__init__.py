"""Neural networks that keep learning without their old data: yesterday's posterior is today's prior."""

import importlib
from typing import TYPE_CHECKING, Any

from priorloop.errors import PriorloopError

if TYPE_CHECKING:
    from priorloop.api import Evaluation, Model, Predictions, load, train
    from priorloop.estimator import Classifier
    from priorloop.notebook import Results, run
    from priorloop.training.own_loop import PriorRecursion
    from priorloop.training.recursion import PriorRecursionCallback

__version__ = "0.2.0"
__all__ = [
    "Classifier",
    "Evaluation",
    "Model",
    "Predictions",
    "PriorRecursion",
    "PriorRecursionCallback",
    "PriorloopError",
    "Results",
    "load",
    "run",
    "train",
]
_HOMES = {
    "Classifier": "estimator",
    "Results": "notebook",
    "run": "notebook",
    "PriorRecursion": "training.own_loop",
    "PriorRecursionCallback": "training.recursion",
}


def __getattr__(name: str) -> Any:
    """Import the API, and so torch, on first use. The command line starts quickly without it."""
    if name not in __all__:
        raise AttributeError(f"module 'priorloop' has no attribute {name!r}")
    return getattr(importlib.import_module(f"priorloop.{_HOMES.get(name, 'api')}"), name)
