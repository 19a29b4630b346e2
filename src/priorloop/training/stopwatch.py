"""The time spent learning, apart from evaluation and checkpoints."""

import contextlib
import time
from collections.abc import Iterator

import torch
from lightning.pytorch import Callback, LightningModule, Trainer


class Stopwatch(Callback):
    def __init__(self, device: torch.device, seconds: float = 0.0) -> None:
        self.device, self.seconds = device, seconds

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = time.perf_counter()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.seconds += time.perf_counter() - self._started
        yield
        self._started = time.perf_counter()
