"""Waiting for a sweep's Slurm jobs. Hydra's launcher gives up at the first that is killed, and forgets the rest."""

import getpass
import logging
import subprocess
import time
from pathlib import Path

from priorloop.errors import PriorloopError

log = logging.getLogger(__name__)

POLL_SECONDS = 10


def wait_for_submitted(submitit_folder: str) -> None:
    """Return once no job that was submitted from this folder, by any command, is queued or running."""
    submissions = Path(submitit_folder.replace("%j", "").replace("%A", "")).rglob("*_submitted.pkl")
    ours = {path.name.partition("_")[0] for path in submissions}
    if ours and (waiting := ours & _in_queue()):
        log.info(f"Waiting for this sweep's jobs in Slurm's queue: {', '.join(sorted(waiting))}.")
        while ours & _in_queue():
            time.sleep(POLL_SECONDS)


def _in_queue() -> set[str]:
    """%F is an array's job number, or a lone job's. Unlike sacct, squeue needs no accounting database."""
    command = ["squeue", "--noheader", "--format=%F", f"--user={getpass.getuser()}"]
    if (answer := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise PriorloopError(f"squeue failed: {answer.stderr.strip()}. Jobs that were submitted run on.")
    return set(answer.stdout.split())
