"""The default run on a busy machine, against one thread on an idle one: `python benchmarks/busy.py`."""

import contextlib
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import PRIORLOOP, fill_table, measure

JOBS = {"The default run": [], "2×400, one epoch": ["experiment=permuted10_wide", "tasks=2", "epochs=1"]}


def seconds(job, threads=None):
    with tempfile.TemporaryDirectory() as folder:
        command = [*PRIORLOOP, "train", *job, "trainer.accelerator=cpu", f"hydra.run.dir={Path(folder)}"]
        return measure(command, threads).seconds


@contextlib.contextmanager
def one_core_taken():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def main():
    rows = []
    for name, job in JOBS.items():
        alone, idle = seconds(job, threads=1), seconds(job)
        with one_core_taken():
            busy = seconds(job)
        with ThreadPoolExecutor(2) as pool:
            together = max(pool.map(seconds, [job, job]))
        rows.append([name, f"{alone:.1f}", *(f"{each / alone:.2f}×" for each in (idle, busy, together))])
    fill_table("busy", ["Whole command", "One thread (s)", "Idle", "Beside a busy process", "Two at once"], rows)


if __name__ == "__main__":
    main()
