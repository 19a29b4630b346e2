"""The stream, as Lightning sees it: one sized loader over every task, so that a run is one `fit`."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any

from lightning.pytorch import LightningDataModule

from priorloop.batch import Batch
from priorloop.data.stream import Position, Stream


class Stretch:
    """Consecutive minibatches of one task, which Lightning takes as one batch. Each is fetched when it is due.

    Lightning's hooks cost a third as much as a small network's step, so they run once for several.
    """

    def __init__(self, stream: Stream, positions: list[Position]) -> None:
        self.stream, self.positions = stream, positions
        self.latest: Batch

    def __iter__(self) -> Iterator[tuple[Position, Batch]]:
        for position in self.positions:
            self.latest = self.stream.minibatch(position)
            yield position, self.latest


class _Loader:
    def __init__(self, stream: Stream, edges: list[int]) -> None:
        self.stream, self.edges = stream, edges

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __iter__(self) -> Iterator[Stretch]:
        positions = self.stream.positions(self.edges[0])
        for start, stop in itertools.pairwise(self.edges):
            yield Stretch(self.stream, list(itertools.islice(positions, stop - start)))


class TaskStreamDataModule(LightningDataModule):
    def __init__(self, stream: Stream, start: int = 0, longest_stretch: int = 1, stops: Collection[int] = ()) -> None:
        """A stretch also ends with its task, and whenever the count of minibatches learnt is among `stops`."""
        super().__init__()
        edges = {start, *range(0, stream.length, longest_stretch), *stops, *(stage.stop for stage in stream.stages)}
        self.stream, self.edges = stream, sorted(edge for edge in edges if edge >= start)

    def train_dataloader(self) -> _Loader:
        return _Loader(self.stream, self.edges)

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        """The data is there already."""
        return batch
