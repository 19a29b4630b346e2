"""The `priorloop` command: it picks a subcommand, and turns errors and signals into short messages."""

import gc
import importlib
import signal
import sys
from collections.abc import Sequence

from priorloop.errors import Interrupted
from priorloop.process import exiting_on_error, prepare_process

COMMANDS = {
    "train": "learn a stream of tasks, or sweep with -m",
    "predict": "predict with uncertainty, from a checkpoint",
    "evaluate": "score a checkpoint on a labelled file",
    "inspect": "show what a checkpoint has learnt, and from what",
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
        with exiting_on_error():
            importlib.import_module(f"priorloop.commands.{name}").main(rest)
    except Interrupted as interruption:
        print("\nInterrupted.", *getattr(interruption, "__notes__", ()), file=sys.stderr)
        sys.exit(128 + interruption.signal)
    finally:
        gc.freeze()  # or Python walks every one of torch's objects on the way out


def _interrupt(number: int, frame: object) -> None:
    raise Interrupted(number)
