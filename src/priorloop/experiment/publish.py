"""From a finished checkpoint to a run's files. results.json comes last, so it marks a whole run."""

import contextlib
import platform
from importlib.metadata import version
from statistics import fmean
from typing import TYPE_CHECKING

from priorloop import __version__
from priorloop.atomic import write
from priorloop.experiment.folder import Job
from priorloop.reporting.figures import draw_figures
from priorloop.reporting.transfer import transfer_metrics
from priorloop.storage.checkpoint import Checkpoint
from priorloop.storage.results import FIGURES_FOLDER, HISTORY_FILE, Results, save_results
from priorloop.storage.tables import csv_bytes

if TYPE_CHECKING:
    from priorloop.reporting.tracking import Tracker

LIBRARIES = ("torch", "lightning", "hydra-core", "torchmetrics", "numpy", "wandb")


def open_tracker(job: Job) -> contextlib.AbstractContextManager["Tracker | None"]:
    if job.settings.config["logger"] == "none":
        return contextlib.nullcontext()
    from priorloop.reporting.tracking import Tracker  # wandb is slow to import

    return Tracker(job.folder, job.settings.config, job.sweep)


def publish(job: Job, checkpoint: Checkpoint, tracker: "Tracker | None") -> Results:
    folder, record = job.folder, checkpoint.record
    initial, *accuracy = record.accuracy
    results = {
        "config": checkpoint.config,
        "accuracy": accuracy,
        "initial_accuracy": initial,
        **transfer_metrics(initial, accuracy),
        **record.scores,
        "average_nll": fmean(record.scores["nll"]),
        "average_ece": fmean(record.scores["ece"]),
        "train_seconds": record.train_seconds,
        "state_megabytes": checkpoint.lasting_bytes / 1e6,
        "ceiling": bool(job.settings.recipe["schedule"].get("cumulative")),
        "before_learning": [record.before_learning.get(task) for task in range(len(accuracy))],
        "inputs": job.digests,
        "classes": checkpoint.schema.classes,
        "versions": {
            "priorloop": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in LIBRARIES},
        },
    }
    columns = list(dict.fromkeys(column for row in record.history for column in row))
    write(
        folder / HISTORY_FILE,
        csv_bytes([columns, *([row.get(column) for column in columns] for row in record.history)]),
    )
    images = draw_figures(record, checkpoint.schema, checkpoint.network)
    figures = [folder / FIGURES_FOLDER / f"{name}.png" for name in images]
    for path, image in zip(figures, images.values(), strict=True):
        write(path, image)
    save_results(folder, results)
    if tracker:
        tracker.log_history(record.history)
        tracker.log_results(results, figures)
    return results
