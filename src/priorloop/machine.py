"""What this process may use, which in a container or a batch job is less than the host has."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from priorloop.errors import PriorloopError

USABLE_MEMORY = 0.8
MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, for versions 2 and 1: the limit's file, and memory.stat's line for what cannot be reclaimed.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def cores() -> int:
    from joblib import cpu_count  # it reads affinity and cgroup quotas, and is slow to import

    return int(cpu_count())


def requested_threads() -> int | None:
    """The user's own OMP_NUM_THREADS, whose first entry is for the outermost level."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) or None if outermost.isdecimal() else None


def open_files() -> int:
    """How many files a process may hold open."""
    return 8192 if sys.platform == "win32" else os.sysconf("SC_OPEN_MAX")


def free_memory() -> int:
    """The bytes that can still be allocated, under the host's, the cgroups' and `ulimit -v`'s limits."""
    limits = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        if (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
        limits += _free_in_cgroups()
    return max(0, int(min(limits)))


def require_memory(what: str, need: float, remedy: str, free: int | None = None) -> int:
    """How many times `need` bytes fit in the free memory. It refuses what does not fit once."""
    free = free_memory() if free is None else free
    if need > USABLE_MEMORY * free:
        usable = USABLE_MEMORY * free / 1e9
        raise PriorloopError(
            f"{what} needs about {need / 1e9:,.1f} GB of memory, and {usable:.1f} GB is free. {remedy}"
        )
    return int(USABLE_MEMORY * free // max(need, 1))


def _free_in_cgroups() -> Iterator[int]:
    """Any ancestor may set the limit, as Slurm's job does for its steps. psutil reads none of them."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _CGROUP_FILES:
            limit_file, held = _CGROUP_FILES[controller]
            own = Path(group.lstrip("/"))
            for folder in (CGROUPS / controller / each for each in (own, *own.parents)):
                if (folder / limit_file).exists() and (limit := (folder / limit_file).read_text().strip()) != "max":
                    statistics = folder / "memory.stat"
                    lines = statistics.read_text().splitlines() if statistics.exists() else []
                    yield int(limit) - int(dict(map(str.split, lines)).get(held, 0))
