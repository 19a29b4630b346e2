"""What W&B leaves in a run's or a sweep's folder. None of this needs wandb, which is slow to import."""

import logging
import shlex
import shutil
from pathlib import Path

log = logging.getLogger(__name__)

ID_PREFIX = "priorloop"
"""It tells our runs from any that the user keeps in the same folder."""
_RUNS = f"wandb/offline-run-*-{ID_PREFIX}*"


def outage_marker(sweep: Path) -> Path:
    """A file that tells all of a sweep's processes that one has waited for the server in vain."""
    return sweep / ".wandb-outage"


def drop_superseded_runs(folder: Path) -> None:
    """A resumed run logs its whole history again, so the earlier attempt would be uploaded twice."""
    for run in folder.glob(_RUNS):
        shutil.rmtree(run, ignore_errors=True)


def say_how_to_upload(folder: Path, jobs_folder_depth: int = 0) -> None:
    """Print the command for the offline runs in `folder`, and in jobs' folders so many levels below it."""
    patterns = [f"{levels * '*/'}{_RUNS}" for levels in sorted({0, jobs_folder_depth})]
    if found := [f"{shlex.quote(str(folder))}/{pattern}" for pattern in patterns if any(folder.glob(pattern))]:
        log.info(f"W&B logged offline. To upload: wandb sync {' '.join(found)}")
