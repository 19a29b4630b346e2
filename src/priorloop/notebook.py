"""Experiments from Python, with their results as data frames."""

import datetime
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from priorloop.errors import PriorloopError
from priorloop.reporting.summary import Summary
from priorloop.reporting.terminal import table
from priorloop.settings.arguments import FOLDER_KEYS, key_of, prepare
from priorloop.settings.compose import explain
from priorloop.settings.keywords import Folder
from priorloop.settings.model import identity
from priorloop.storage.results import CHECKPOINT_FILE, HISTORY_FILE, METRICS, finished_runs

if TYPE_CHECKING:
    from priorloop.api import Model


class Results:
    """Finished runs, as data frames. Each has the keys that tell the runs apart, and accuracies are fractions.

    Args:
        folders: Those of runs or sweeps. All the runs under them are read.

    Attributes:
        runs: A row for each run, with its seed, its metrics and its folder.
        summary: A row for each setting, with each metric's mean and 95% interval over seeds, as in summary.csv.
        accuracy: Each run's test accuracy on each `task`, `after` each task.

    Example:
        >>> _ = run("method=plain", "epochs=1", "data.first=500", "logger=none", folder="first", quiet=True)
        >>> Results("first").accuracy.columns.tolist()
        ['run', 'method', 'seed', 'after', 'task', 'accuracy']
        >>> int(Results("first").history.step.max())
        6
    """

    def __init__(self, *folders: str | os.PathLike[str]) -> None:
        self._folders = finished_runs([Path(folder).expanduser() for folder in folders])
        self._summary = Summary(self._folders)
        found = self._summary.results
        self._names = [*(key for key in self._summary.varied or ["method"] if key != "data.digest"), "seed"]
        keys = [each["config"] | identity(each["config"]) for each in found]
        self.runs = pd.DataFrame(
            {name: _hashable(own.get(name)) for name in self._names}
            | {metric: each.get(metric) for metric in (*METRICS, "stack_size")}
            | {"folder": folder}
            for own, each, folder in zip(keys, found, self._folders, strict=True)
        ).rename_axis("run")
        header, rows = self._summary.rows()
        self.summary = pd.DataFrame(rows, columns=header)
        cells = [
            (run, after, task, accuracy)
            for run, each in enumerate(found)
            for after, row in enumerate(each["accuracy"], 1)
            for task, accuracy in enumerate(row, 1)
        ]
        self.accuracy = self._with_keys(pd.DataFrame(cells, columns=["run", "after", "task", "accuracy"]))

    @property
    def history(self) -> pd.DataFrame:
        """Every run's history.csv: by step, each task's accuracy and the cost."""
        curves = [pd.read_csv(folder / HISTORY_FILE).assign(run=run) for run, folder in enumerate(self._folders)]
        return self._with_keys(pd.concat(curves))

    def model(self, run: int = 0, **arguments: Any) -> "Model":
        """The trained model of the row numbered `run`. The `arguments` are `priorloop.load`'s.

        Example:
            >>> results = run("method=plain", "epochs=1", "data.first=500", "logger=none", folder="first", quiet=True)
            >>> results.model().classes[:3]
            ['0', '1', '2']
        """
        from priorloop.api import load

        return load(self._folders[run] / CHECKPOINT_FILE, **arguments)

    def __repr__(self) -> str:
        return table(*self._summary.readable_rows())

    def _with_keys(self, frame: pd.DataFrame) -> pd.DataFrame:
        return self.runs[self._names].reset_index().merge(frame, on="run")


def run(*overrides: str, folder: Folder = None, config_dir: Folder = None, quiet: bool = False) -> Results:
    """Run an experiment or a sweep, as `priorloop train` does, in a process of its own.

    Args:
        overrides: The command line's, such as "method=kron". One with commas, such as "seed=0,1,2", makes a sweep.
        folder: Where the runs go. Given again, only what is missing is done.
        config_dir: A folder of your own methods, as for --config-dir. Their code must be importable from a file.
        quiet: Whether to print nothing.

    Example:
        >>> results = run("method=plain", "lr=0.1,1", "epochs=1", "data.first=500", "logger=none", quiet=True)
        >>> results.runs.lr.tolist()
        [0.1, 1.0]
    """
    for each in (each for each in overrides if not isinstance(each, str) or "=" not in each):
        raise PriorloopError(f'{each!r}: give each override as a string, such as "method=kron".')
    try:
        parsed = OverridesParser.create().parse_overrides([prepare(each, sweeping=True) for each in overrides])
    except HydraException as error:
        raise explain(error) from None
    sweeping = any(each.is_sweep_override() for each in parsed)
    typed = [each.partition("=")[2] for each in overrides if key_of(each) in FOLDER_KEYS]
    now = f"{'multirun' if sweeping else 'outputs'}/{datetime.datetime.now():%Y-%m-%d/%H-%M-%S-%f}"
    folder = Path(folder or next(iter(typed), now)).expanduser()
    if "${" in str(folder):
        raise PriorloopError(f"{folder}: the folder's name cannot hold an interpolation here. Write it out.")
    arguments = [*(each for each in overrides if key_of(each) not in FOLDER_KEYS), f"{FOLDER_KEYS[sweeping]}={folder}"]
    arguments += ["-m"] * sweeping + [f"--config-dir={config_dir}"] * bool(config_dir)
    _train(["trainer.enable_progress_bar=false", *arguments], quiet)
    return Results(folder)


def _train(arguments: list[str], quiet: bool) -> None:
    """Hydra, signal handlers and a sweep's workers all need a main process, which a notebook's is not."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"}
    command = [sys.executable, "-m", "priorloop", "train", *arguments]
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as errors,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors, encoding="utf-8") as process,
    ):
        try:
            for line in process.stdout or ():
                if not quiet:
                    print(line, end="")
        except BaseException:
            process.terminate()
            raise
        if process.wait():
            errors.seek(0)
            raise PriorloopError(f"\n{errors.read()}".rpartition("\nError: ")[2].strip())


def _hashable(value: Any) -> Any:
    """So that a frame can be grouped by a list of widths."""
    return tuple(value) if isinstance(value, list) else str(value) if isinstance(value, dict) else value
