"""What the benchmarks share."""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
PRIORLOOP = [sys.executable, "-m", "priorloop"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of resident memory, summed over the command's processes."""
    output: str


def measure(command, threads=1):
    """Run a command to its end. `threads=None` leaves it the whole machine."""
    limit = {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)} if threads else {}
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    environment |= limit | {"WANDB_MODE": "offline"}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), env=environment, stdout=output, stderr=errors)
        while process.poll() is None:
            try:
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
                process.wait(0.1)
            except psutil.Error:  # it is still running, or a child has just ended
                continue
        seconds = time.perf_counter() - started
        output.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{errors.read()[-2000:]}")
        return Cost(seconds, peak / 1e6, output.read())


def fill_table(name, header, rows):
    """Print a table, and put it between its markers in the docs, which is the one place where it stands."""
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    print(f"\n{table}", flush=True)
    for page in (ROOT / "docs").glob("*.md"):
        before, marker, rest = page.read_text().partition(f"<!-- {name} -->\n")
        if marker:
            page.write_text(f"{before}{marker}{table}\n{rest[rest.index('<!-- end -->') :]}")


def fill_row(name, row):
    """Add a row, or replace the one that has the same first cell, in a table whose rows come from separate runs."""
    line = f"| {' | '.join(map(str, row))} |"
    print(line, flush=True)
    for page in (ROOT / "docs").glob("*.md"):
        before, marker, rest = page.read_text().partition(f"<!-- {name} -->\n")
        if marker:
            table, end, after = rest.partition("<!-- end -->")
            lines = {each.partition(" |")[0]: each for each in [*table.splitlines(), line]}
            page.write_text(before + marker + "\n".join([*lines.values(), end]) + after)
