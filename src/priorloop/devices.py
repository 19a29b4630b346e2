"""Where torch computes: on which device, and on how many threads."""

import contextlib
import functools
import logging
from collections.abc import Iterator

import torch

from priorloop import machine
from priorloop.errors import PriorloopError

log = logging.getLogger(__name__)

MULTIPLICATIONS_PER_THREAD = 40_000_000
"""About a millisecond of work. With less, threads gain little, and lose much whenever a core is busy."""


def choose_device(accelerator: str, index: int = 0) -> torch.device:
    """A GPU that works, unless the `accelerator` is "cpu". Only "auto" may do without one."""
    if accelerator == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        trouble = "torch finds no CUDA GPU"
    elif index >= torch.cuda.device_count():
        raise PriorloopError(f"trainer.devices: there is no GPU {index}.")
    elif not (trouble := _trouble_with_gpu(index)):
        return torch.device("cuda", index)
    elif accelerator == "auto":
        _say_once(f"Training on the CPU, since {trouble}.")
    if accelerator != "auto":
        raise PriorloopError(f"trainer.accelerator=gpu and cuda_graph=true need a CUDA GPU, but {trouble}.")
    return torch.device("cpu")


@functools.cache
def _trouble_with_gpu(index: int) -> str:
    """Under Lightning, `is_available` only counts cards. An old driver or card shows when a kernel runs."""
    try:
        torch.ones(1, device=torch.device("cuda", index)).add_(1).item()
    except Exception as error:  # CUDA's failures share no narrower class
        return f"torch cannot use GPU {index} ({str(error).strip().splitlines()[0].rstrip('.')})"
    return ""


_say_once = functools.cache(log.warning)


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else machine.free_memory()


@contextlib.contextmanager
def computing(multiplications: float, device_type: str = "cpu") -> Iterator[None]:
    """Within it, torch keeps its precision under a caller's autocast, and takes as many threads as passes of so
    many `multiplications` can keep busy. The user's OMP_NUM_THREADS wins.

    The count never follows the machine's load, since it decides the order of sums, and so the last bits.
    """
    threads, autocast = torch.get_num_threads(), torch.is_autocast_enabled(device_type)
    wanted = int(multiplications / MULTIPLICATIONS_PER_THREAD)
    torch.set_autocast_enabled(device_type, False)
    if threads > 1 and not machine.requested_threads():
        torch.set_num_threads(min(wanted, threads, machine.cores()) if wanted > 1 else 1)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device_type, autocast)
        if threads > 1:
            torch.set_num_threads(threads)
