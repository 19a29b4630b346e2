"""Weights & Biases. Result files are the record, so trouble with it never fails a run, or holds one for long."""

import functools
import logging
import os
import secrets
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import wandb

from priorloop.reporting.offline import ID_PREFIX, drop_superseded_runs, outage_marker
from priorloop.storage.results import METRICS, Results

log = logging.getLogger(__name__)

# Given as environment variables, so that the user's own win. W&B would wait 90 s to start, and for ever to finish.
DEFAULTS = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    "WANDB_HOST": "priorloop",  # in place of the machine's name
    "WANDB_INIT_TIMEOUT": "10",
    "WANDB_FINISH_TIMEOUT": "10",
}
SETTINGS: dict[str, Any] = {
    "console": "off",
    "disable_git": True,
    "finish_timeout_raises": True,
    "x_disable_machine_info": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


def default_mode() -> str:
    """The mode that the user chose, or else online exactly when they are logged in. It never prompts."""
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    chosen = wandb.setup().settings.mode
    return "offline" if chosen == "online" and not wandb.login(prompt=False, verify=False) else chosen


class Tracker:
    """One W&B run, open for as long as the `with` block. Once the server fails, a whole sweep logs offline."""

    def __init__(
        self, folder: Path, config: dict[str, Any], sweep: Path | None = None, job_type: str = "train"
    ) -> None:
        self._logged_rows, self._failed = 0, False
        self._folder, self._sweep = folder, sweep
        self.run: wandb.Run | None = None
        if not (mode := self._attempt(default_mode)):
            return
        drop_superseded_runs(folder)
        description = {
            "project": os.environ.get("WANDB_PROJECT", "priorloop"),
            "name": folder.name if sweep in (None, folder) else f"{sweep.name}/{folder.name}",
            "group": "/".join(sweep.parts[-2:]) if sweep else None,
            "job_type": job_type,
            "dir": folder,
            "config": config,
            "reinit": "create_new",
            "settings": SETTINGS,
        }
        outage = mode == "online" and sweep is not None and outage_marker(sweep).exists()
        for each in dict.fromkeys(["offline" if outage else mode, "offline"]):
            self.run = self.run or self._attempt(
                wandb.init, mode=each, id=ID_PREFIX + secrets.token_hex(5), **description
            )

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if (run := self.run) is None:
            return
        online = not (run.offline or run.disabled)
        address, files = (run.url, run.settings.sync_dir) if online else ("", "")
        self._failed = False
        self._attempt(run.finish, exit_code=int(error is not None))
        if online and self._failed:
            log.info(f"To upload the rest: wandb sync {shlex.quote(files)}")
        elif online and not error and self._sweep in (None, self._folder):  # a sweep speaks once, through its summary
            log.info(f"W&B: {address}")

    def log_history(self, history: Sequence[dict[str, float]]) -> None:
        """Send the rows that have not been sent."""
        for row in history[self._logged_rows :]:
            self._log({key: value for key, value in row.items() if key != "step"}, step=int(row["step"]))
        self._logged_rows = len(history)

    def log_results(self, results: Results, figures: Sequence[Path]) -> None:
        if run := self.run:
            self._attempt(run.summary.update, {key: results[key] for key in METRICS if results.get(key) is not None})
            self._log({f"figures/{path.stem}": self._attempt(wandb.Image, str(path)) for path in figures})

    def log_table(self, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        self._log({"summary": self._attempt(wandb.Table, columns=list(columns), data=[list(row) for row in rows])})

    def _log(self, values: dict[str, Any], step: int | None = None) -> None:
        if self.run:
            self._attempt(self.run.log, values, step=step)

    def _attempt(self, call: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Make one call into W&B. Its arguments are worked out by then, so no error of ours is swallowed."""
        try:
            return call(*arguments, **options)
        except Exception as error:  # W&B's errors share no base class
            _warn_once(f"W&B failed, and the run goes on: {' '.join(str(error).split())[:300]}")
            self._failed = True
            if self._sweep:
                outage_marker(self._sweep).touch()
            return None


_warn_once = functools.cache(log.warning)
