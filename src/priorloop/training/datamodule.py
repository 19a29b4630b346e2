"""The stream, as Lightning sees it: one sized loader over every task, so that a run is one `fit`."""

from collections.abc import Iterator
from typing import Any

from lightning.pytorch import LightningDataModule

from priorloop.batch import Batch
from priorloop.data.stream import Position, Stream

Minibatch = tuple[Position, Batch]


class _Loader:
    """Being sized keeps Lightning from fetching ahead, which would miss examples just kept for replay."""

    def __init__(self, stream: Stream, start: int) -> None:
        self.stream, self.start = stream, start

    def __len__(self) -> int:
        return self.stream.length - self.start

    def __iter__(self) -> Iterator[Minibatch]:
        for position in self.stream.positions(self.start):
            yield position, self.stream.minibatch(position)


class TaskStreamDataModule(LightningDataModule):
    def __init__(self, stream: Stream, start: int = 0) -> None:
        super().__init__()
        self.stream, self.start = stream, start

    def train_dataloader(self) -> _Loader:
        return _Loader(self.stream, self.start)

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        """The data is there already."""
        return batch
