"""The `priorloop` command: it picks a subcommand, and turns errors and signals into short messages."""

import gc
import importlib
import logging
import signal
import sys
from collections.abc import Sequence

from priorloop.errors import Interrupted, PriorloopError

COMMANDS = {
    "train": "learn a stream of tasks, or sweep with -m",
    "predict": "predict with uncertainty, from a checkpoint",
    "report": "summarise finished runs",
    "workspace": "save a W&B workspace with the report's panels",
}


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if name not in COMMANDS:
        asked = name in ("-h", "--help")
        lines = ["usage: priorloop COMMAND [--help] ...", *(f"  {key:10} {text}" for key, text in COMMANDS.items())]
        print("\n".join(lines), file=sys.stdout if asked else sys.stderr)
        sys.exit(0 if asked else 2)
    prepare_process()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        importlib.import_module(f"priorloop.commands.{name}").main(rest)
    except (PriorloopError, OSError) as error:
        sys.exit(f"Error: {error}")
    except Interrupted as interruption:
        print("\nInterrupted.", *getattr(interruption, "__notes__", ()), file=sys.stderr)
        sys.exit(128 + interruption.signal)
    finally:
        gc.freeze()  # or Python walks every one of torch's objects on the way out


def prepare_process() -> None:
    """Set up a process that priorloop owns. Library calls leave all this alone."""
    # Importing torch and Lightning makes a million lasting objects, which the collector would keep rescanning.
    gc.set_threshold(200_000)
    for name in ("priorloop", "hydra_plugins"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
        logger.setLevel(logging.INFO)


def _interrupt(number: int, frame: object) -> None:
    raise Interrupted(number)
