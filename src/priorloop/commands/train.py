"""`priorloop train`: Hydra's entry point."""

import gc
import logging
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from priorloop.errors import Interrupted, PriorloopError, located, resumable
from priorloop.experiment.folder import Job, input_digests, locked
from priorloop.process import exiting_on_error, prepare_process
from priorloop.reporting.offline import say_how_to_upload
from priorloop.reporting.terminal import results_table
from priorloop.settings import CONFIG_FOLDER, resolve
from priorloop.settings.arguments import FOLDER_KEYS, key_of, prepare
from priorloop.settings.compose import explain
from priorloop.storage.archive import check_archive
from priorloop.storage.results import load_results
from priorloop.sweep.objective import check_objective, searching

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"}.intersection(arguments))
    # Hydra reads sys.argv, and takes the overrides only as one unbroken run.
    overrides = [each for each in arguments if "=" in each and not each.startswith("-")]
    flags = [each for each in arguments if each not in overrides]
    folder_key, other_key = FOLDER_KEYS[::-1] if sweeping else FOLDER_KEYS
    if other_key in map(key_of, overrides) and folder_key not in map(key_of, overrides):
        raise PriorloopError(
            f"{other_key} would change nothing {'with' if sweeping else 'without'} -m. Use {folder_key}."
        )
    sys.argv = ["priorloop train", *flags, *searching([prepare(each, sweeping) for each in overrides])]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach us, and are not printed with advice about Hydra
    try:
        hydra.main(str(CONFIG_FOLDER), "config", version_base="1.3")(run)()
    except (HydraException, OmegaConfBaseException) as error:
        raise explain(error) from None
    except Interrupted as interruption:
        if interruption.folder:
            command = ["priorloop", "train", *(each for each in arguments if key_of(each) != folder_key)]
            interruption.add_note(f"To resume:\n  {shlex.join([*command, f'{folder_key}={interruption.folder}'])}")
        raise


def run(config: DictConfig) -> float | None:
    """Run one job, here or under any of Hydra's launchers, and return its validation accuracy."""
    prepare_process()
    runtime = HydraConfig.get()
    if runtime.mode == RunMode.MULTIRUN:
        gc.collect()  # under Hydra's basic launcher, the last job's data is still in this process
        with located():
            return _run(config, runtime, sweep=Path(runtime.sweep.dir).absolute())
    with exiting_on_error():  # before Hydra can add a line of its own
        return _run(config, runtime, sweep=None)


def _check_model(job: Job) -> None:
    try:
        check_archive(job.checkpoint)
    except PriorloopError:
        raise PriorloopError(
            f"this run has finished, but {job.checkpoint} is damaged or gone. Restore it, or train in another folder."
        ) from None


def _run(config: DictConfig, runtime: HydraConf, sweep: Path | None) -> float | None:
    settings = resolve(runtime.overrides.task, composed=config)
    folder = Path(runtime.runtime.output_dir)
    if sweep:
        check_objective(runtime.sweeper, settings)
    job = Job(settings, folder, input_digests(settings), sweep)
    with locked(folder), resumable(sweep or folder):
        job.check_folder()
        if job.finished:
            _check_model(job)
            log.info("This run has already finished.")
            results = load_results(folder)
        else:
            from priorloop.experiment.run import run_job

            results = run_job(job)
    if not sweep:
        say_how_to_upload(folder)
    log.info(f"{results_table(results)}\nResults, figures and the model are in {folder}")
    return results.get("validation_accuracy")
