"""How a process that priorloop owns behaves. Library calls leave all this alone."""

import contextlib
import gc
import io
import logging
import os
import re
import sys
from collections.abc import Iterator
from typing import TextIO

from priorloop.errors import PriorloopError, printable


@contextlib.contextmanager
def exiting_on_error() -> Iterator[None]:
    try:
        yield
    except (PriorloopError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
    except (MemoryError, RuntimeError) as error:
        # torch's CPU allocator has no error class of its own.
        if isinstance(error, RuntimeError) and not re.search("can't allocate memory|out of memory", str(error)):
            raise
        sys.exit("Error: the memory ran out. Use less data or a smaller network, or raise the job's limit.")


class _Terminal(logging.StreamHandler[TextIO]):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), BrokenPipeError):  # as when the output goes to `head`
            super().handleError(record)


def prepare_process() -> None:
    # A thread that spins while it waits takes the core from the one that it waits for, on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Importing torch and Lightning makes a million lasting objects, which the collector would keep rescanning.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may lack a label's letters
    for name in ("priorloop", "hydra_plugins"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_Terminal(sys.stdout)], False
        logger.setLevel(logging.INFO)
