"""A Lightning Trainer that runs the stream, and leaves the process as it found it."""

import contextlib
import logging
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint as Checkpointing
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning  # type: ignore[attr-defined]

from priorloop.errors import PriorloopError
from priorloop.experiment.build import make
from priorloop.training.recursion import PriorRecursionCallback


class Watchers(NamedTuple):
    """The user's own Lightning callbacks and loggers."""

    callbacks: list[Callback]
    loggers: list[Logger]

    @classmethod
    def named_in(cls, trainer: dict[str, Any]) -> "Watchers":
        return cls.of(
            *(make(f"trainer.{key}", trainer[key]) if trainer.get(key) else () for key in ("callbacks", "logger"))
        )

    @classmethod
    def of(cls, callbacks: Any, loggers: Any) -> "Watchers":
        """Each is one object, a list of them, or a dict of them by name."""
        lists = [
            list(each.values()) if isinstance(each, dict) else list(each) if isinstance(each, list | tuple) else [each]
            for each in (callbacks, loggers)
        ]
        for given, kind in zip(lists, (Callback, Logger), strict=True):
            if wrong := [each for each in given if not isinstance(each, kind)]:
                raise PriorloopError(f"{wrong[0]!r} is not a Lightning {kind.__name__}.")
        if any(isinstance(each, PriorRecursionCallback) for each in lists[0]):
            raise PriorloopError("priorloop's Trainer has its PriorRecursionCallback already. Choose with method=.")
        return cls(*lists)


@contextlib.contextmanager
def trainer_for(
    options: dict[str, Any], device: torch.device, callbacks: list[Callback], watchers: Watchers
) -> Iterator[Trainer]:
    """`options` are the user's `trainer` keys."""
    savers = [each for each in watchers.callbacks if isinstance(each, Checkpointing)]
    has_folder = bool(watchers.loggers and watchers.loggers[0].save_dir)
    if not has_folder and any(isinstance(each, ModelCheckpoint) and each.dirpath is None for each in savers):
        raise PriorloopError("a ModelCheckpoint needs its dirpath here.")
    ours: dict[str, Any] = {
        "accelerator": device.type,
        "devices": 1 if device.index is None else [device.index],
        "enable_progress_bar": any(isinstance(each, ProgressBar) for each in watchers.callbacks),
        "precision": 32,  # a module's passes autocast themselves, and the prior's algebra must not
        "callbacks": [*callbacks, *watchers.callbacks],
        "logger": watchers.loggers or False,
    }
    with _quiet_lightning(), _usual_signals(), _only(device), tempfile.TemporaryDirectory() as empty_folder:
        yield Trainer(
            **options | ours,
            max_epochs=1,
            enable_checkpointing=bool(savers),
            enable_model_summary=False,
            # Left to detect Slurm, Lightning would take over the job's signals and requeue it.
            plugins=[LightningEnvironment()],
            default_root_dir=empty_folder,  # in a Slurm job, it loads any hpc_ckpt_*.ckpt that it finds there
        )


def _only(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """Even on a CPU, Lightning starts every GPU to save its random state, and fails if one is unusable."""
    return (
        mock.patch("torch.cuda.is_available", return_value=False) if device.type == "cpu" else contextlib.nullcontext()
    )


@contextlib.contextmanager
def _usual_signals() -> Iterator[None]:
    """Lightning turns Ctrl-C into an exit, and SIGTERM into a successful one. Give both their usual effect."""
    try:
        yield
    except SIGTERMException:
        signal.raise_signal(signal.SIGTERM)
        sys.exit(128 + signal.SIGTERM)
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


@contextlib.contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's advice, which is about loaders and loggers that are not in use."""
    logger = logging.getLogger("lightning.pytorch.utilities.rank_zero")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", module="lightning|.*pytree")
            yield
    finally:
        logger.setLevel(level)
