"""Worker processes, each in a pool of its own so that one's death takes no other's work with it."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import Any

from priorloop.process import prepare_process


class Worker:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._launch()

    def _launch(self) -> None:
        """Start importing torch at once, side by side with the other workers."""
        # Forking is unsafe once OpenMP or CUDA has started.
        context = multiprocessing.get_context("spawn")
        before = set(multiprocessing.active_children())
        self._pool = ProcessPoolExecutor(1, context, initializer=_start, initargs=(self.threads,))
        self._pool.submit(os.getpid)
        self._processes = set(multiprocessing.active_children()) - before

    def submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        try:
            return self._pool.submit(function, *arguments)
        except BrokenExecutor:  # the process was killed
            self._launch()
            return self._pool.submit(function, *arguments)

    def stop(self, gently: bool) -> None:
        """Files are replaced atomically, so a worker can be killed at any point."""
        if not gently:
            for process in self._processes:
                process.kill()
        self._pool.shutdown(wait=False, cancel_futures=True)


def _start(threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=_die_with_parent, daemon=True).start()
    prepare_process()
    import torch

    import priorloop.sweep.jobs  # noqa: F401

    torch.set_num_threads(threads)  # its share of the cores, of which a small stack takes one
    gc.freeze()  # libraries last for ever, so the collector need not scan them


def _die_with_parent() -> None:
    """An orphan would go on holding its jobs' folders."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
