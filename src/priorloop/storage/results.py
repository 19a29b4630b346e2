"""results.json, which only a finished run writes."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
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
    "average_incremental_accuracy",
    "validation_accuracy",
    "forgetting",
    "backward_transfer",
    "forward_transfer",
    "plasticity",
    "average_nll",
    "average_ece",
    "train_seconds",
    "state_megabytes",
)
"""The fields that sum a run up in one number each."""

_CEILINGS = ("joint",)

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
    return _completed(results)


def finished_runs(folders: Sequence[Path]) -> list[Path]:
    """All under the folders, with a sweep's in the order of their numbers."""
    runs: dict[Path, None] = {}
    for folder in folders:
        if not (found := sorted(folder.rglob(RESULTS_FILE), key=lambda path: (len(str(path)), path))):
            raise PriorloopError(f"{folder}: there is no finished run ({RESULTS_FILE}) in it.")
        runs |= dict.fromkeys(path.parent.resolve() for path in found)
    return list(runs)


def accuracy_so_far(accuracy: Sequence[Sequence[float]]) -> list[float]:
    """After each task, the mean over the tasks learnt."""
    return [fmean(row[: task + 1]) for task, row in enumerate(accuracy)]


def _completed(results: Results) -> Results:
    """With the fields that version 0.1 did not write, where they follow from the others."""
    incremental = fmean(accuracy_so_far(results["accuracy"]))
    return {"average_incremental_accuracy": incremental, "ceiling": results["config"]["method"] in _CEILINGS} | results
