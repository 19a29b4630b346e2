"""`priorloop workspace`"""

import argparse
import logging
from collections.abc import Sequence

from priorloop.errors import PriorloopError

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "priorloop workspace", description="Save a W&B workspace with the report's panels."
    )
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("--project", default="priorloop")
    parser.add_argument("--tasks", type=int, default=3, help="how many accuracy curves to show")
    parser.add_argument("--keys", nargs="+", default=["lambda", "samples", "lr"], help="numeric keys that you swept")
    options = parser.parse_args(arguments)
    try:
        from priorloop.reporting.workspace import build_workspace
    except ImportError:
        raise PriorloopError('this needs the workspace extra. In the checkout: pip install ".[workspace]"') from None
    from priorloop.reporting.tracking import default_mode

    try:
        mode = default_mode()
    except Exception as error:  # W&B's errors share no base class
        raise PriorloopError(f"W&B's settings cannot be used: {' '.join(str(error).split())}") from None
    if mode != "online":
        raise PriorloopError("a workspace is saved on W&B's server. Run `wandb login`, and unset WANDB_MODE.")
    log.info(build_workspace(options.entity, options.project, options.tasks, options.keys).save().url)
