"""Weights & Biases. Result files are the record, so trouble here never fails a run."""

import contextlib
import logging
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import wandb

from priorloop.storage.results import METRICS, Results

log = logging.getLogger(__name__)


def default_mode() -> Any:
    """The mode that the user chose, or else online exactly when they are logged in. It never prompts."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    chosen = wandb.setup().settings.mode
    return "offline" if chosen == "online" and not wandb.login(prompt=False, verify=False) else chosen


class Tracker:
    """One W&B run, open for as long as the `with` block. It falls back to offline if the server fails."""

    def __init__(
        self, folder: Path, config: dict[str, Any], sweep: Path | None = None, job_type: str = "train"
    ) -> None:
        self.run: wandb.Run | None = None
        self._logged_rows = 0
        self._folder, self._sweep = folder, sweep
        mode: Any
        for mode in dict.fromkeys([default_mode(), "offline"]):
            with self._tolerantly():
                self.run = wandb.init(
                    project=os.environ.get("WANDB_PROJECT", "priorloop"),
                    name=folder.name if sweep in (None, folder) else f"{sweep.name}/{folder.name}",
                    group="/".join(sweep.parts[-2:]) if sweep else None,
                    job_type=job_type,
                    dir=folder,
                    config=config,
                    mode=mode,
                    reinit="create_new",
                    settings=wandb.Settings(
                        console="off",
                        x_disable_machine_info=True,
                        x_disable_stats=True,
                        x_save_requirements=False,
                        disable_git=True,
                    ),
                )
                break

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self.run is not None:
            # A sweep speaks once, through its summary's run.
            if self._sweep in (None, self._folder) and not error and not self.run.disabled:
                folder = shlex.quote(str(self._folder))
                runs = f"{folder}/wandb/offline-run-*" + (f" {folder}/*/wandb/offline-run-*" if self._sweep else "")
                log.info(
                    f"W&B logged offline. To upload: wandb sync {runs}" if self.run.offline else f"W&B: {self.run.url}"
                )
            with self._tolerantly():
                self.run.finish(exit_code=int(error is not None))

    def log_history(self, history: Sequence[dict[str, float]]) -> None:
        """Send the rows that have not been sent."""
        if self.run is not None:
            with self._tolerantly():
                for row in history[self._logged_rows :]:
                    self.run.log({key: value for key, value in row.items() if key != "step"}, step=int(row["step"]))
            self._logged_rows = len(history)

    def log_results(self, results: Results, figures: Sequence[Path]) -> None:
        if self.run is not None:
            with self._tolerantly():
                self.run.log({f"figures/{path.stem}": wandb.Image(str(path)) for path in figures})
                self.run.summary.update({key: results[key] for key in METRICS if results.get(key) is not None})

    def log_table(self, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        if self.run is not None:
            with self._tolerantly():
                self.run.log({"summary": wandb.Table(columns=list(columns), data=[list(row) for row in rows])})

    @staticmethod
    @contextlib.contextmanager
    def _tolerantly() -> Iterator[None]:
        try:
            yield
        except Exception as error:  # W&B's errors share no base class
            log.warning(f"W&B failed, and the run goes on: {error}")
