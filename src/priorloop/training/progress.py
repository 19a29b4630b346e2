"""A progress bar over the whole stream."""

from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Trainer
from tqdm import tqdm

from priorloop.data.stream import Position, Stream
from priorloop.storage.checkpoint import Record
from priorloop.training.module import ContinualModule, StreamCallback


class Progress(StreamCallback):
    def __init__(self, stream: Stream, start: int, records: Sequence[Record]) -> None:
        self.tasks, self.record = len(stream.tasks), records[0]
        self.bar = tqdm(total=stream.length, initial=start, unit="batch", mininterval=0.5)

    def after_minibatch(self, module: ContinualModule, position: Position) -> None:
        self.bar.set_description(f"Task {position.task + 1}/{self.tasks}", refresh=False)
        if position.last:
            learnt = self.record.accuracy[-1][: position.task + 1]
            self.bar.set_postfix_str(f"{sum(learnt) / len(learnt):.1%} so far", refresh=False)
        self.bar.update(position.number + 1 - self.bar.n)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.bar.close()
