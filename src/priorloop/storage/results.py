"""results.json, which only a finished run writes."""

import json
from pathlib import Path
from typing import Any

from priorloop.atomic import write
from priorloop.errors import PriorloopError

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
HISTORY_FILE = "history.csv"
CHECKPOINT_FILE = "model.ckpt"
FIGURES_FOLDER = "figures"
METRICS = (
    "average_accuracy",
    "validation_accuracy",
    "forgetting",
    "backward_transfer",
    "forward_transfer",
    "plasticity",
    "average_nll",
    "average_ece",
    "train_seconds",
)
"""The fields that sum a run up in one number each."""

Results = dict[str, Any]


def check_version(path: object, version: int, supported: int) -> None:
    if version > supported:
        raise PriorloopError(f"{path} has format {version}, newer than this release's {supported}. Upgrade priorloop.")


def save_results(folder: Path, results: Results) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **results}, indent=1, allow_nan=False)
    write(folder / RESULTS_FILE, text.encode())


def load_results(folder: Path) -> Results:
    path = folder / RESULTS_FILE
    try:
        results: Results = json.loads(path.read_bytes())
        check_version(path, results["format_version"], FORMAT_VERSION)
        if not {"config", "accuracy", "average_accuracy"} <= results.keys():
            raise KeyError
    except (OSError, ValueError, KeyError, TypeError):
        raise PriorloopError(f"{path} is damaged, or is not a priorloop result.") from None
    return results
