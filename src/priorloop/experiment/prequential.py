"""Test-then-train: each minibatch of a file is predicted, and then learnt."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from priorloop.data.encoders import Cells, Encoder, TableEncoder
from priorloop.data.labels import UNKNOWN
from priorloop.data.readers import Chunk, gather, read_file
from priorloop.errors import DivergenceError, PriorloopError
from priorloop.experiment.live import Live
from priorloop.reporting.prequential import Tally
from priorloop.settings import Settings
from priorloop.settings.reading import options_in, source_of
from priorloop.storage.checkpoint import Checkpoint, Record
from priorloop.training.pacing import Pacing


class Prequential:
    """`origin` is the model to go on from, and `resumed` this run's own checkpoint."""

    def __init__(
        self,
        settings: Settings,
        origin: Checkpoint | None = None,
        resumed: Checkpoint | None = None,
        cache: Path | None = None,
    ) -> None:
        self.settings, self.paths = settings, list(map(Path, settings.recipe["source"]["train"]))
        self.live = Live(settings, options_in(source_of(settings, cache)), resumed or origin)
        self._goes_on = origin is not None
        self.record = resumed.record if resumed else Record()
        self.tally = Tally(**self.record.tally)

    def run(
        self, save: Callable[[Checkpoint], None] | None = None, progress: bool = False
    ) -> Checkpoint | DivergenceError:
        pacing, started = (
            Pacing(self.settings.config["checkpoint_seconds"]),
            time.perf_counter() - self.record.train_seconds,
        )
        try:
            with tqdm(initial=self.tally.rows, unit=" rows", mininterval=0.5, disable=not progress) as bar:
                for rows in self._minibatches():
                    bar.update(rows)
                    if save and self.live.settled and pacing.due():
                        with pacing.saving():
                            save(self._checkpoint(started, finished=False))
        except DivergenceError as error:
            return error
        if len(self.tally.windows) < 2 and not self._goes_on:
            raise PriorloopError(f"{self.paths[0]}: its rows make one minibatch, so none is tested. Lower batch_size.")
        self.record.history, self.record.scores = self.tally.history(), self.tally.scores()
        self.record.accuracy = [[0.0], [self.record.scores["prequential"]["accuracy"]]]
        self.record.scores |= {"stack_size": 1, "device": "cpu"}
        return self._checkpoint(started, finished=True)

    def _checkpoint(self, started: float, finished: bool) -> Checkpoint:
        self.record.tally, self.record.train_seconds = vars(self.tally), time.perf_counter() - started
        return self.live.checkpoint(self.record, finished)

    def _minibatches(self) -> Iterator[int]:
        """Test and learn each, and yield its size. Once the columns' kinds are final, a piece is parsed whole."""
        live, size = self.live, self.settings.config["batch_size"]
        for piece in self._pieces(size):
            start = 0
            while not live.settled and start < len(piece):
                chunk = piece.part(slice(start, start := start + size))
                self._test(chunk, live.schema.encoder.read(chunk, live.reading) if live.started else None)
                live.learn(chunk)
                yield len(chunk)
            if start < len(piece):
                yield from self._parsed_whole(piece.part(slice(start, None)), size)

    def _parsed_whole(self, piece: Chunk, size: int) -> Iterator[int]:
        live = self.live
        encoder, cells = live.schema.encoder.study(piece, live.options)
        if len(piece) > size and _kinds(encoder) != _kinds(live.schema.encoder):
            # A blank column has filled. Only its first rows may say of what kind it is.
            middle = math.ceil(len(piece) / size / 2) * size
            for half in (slice(middle), slice(middle, None)):
                yield from self._parsed_whole(piece.part(half), size)
            return
        labelled = replace(piece, features=np.empty((len(piece), 0)))
        for rows in (slice(start, start + size) for start in range(0, len(piece), size)):
            self._test(chunk := labelled.part(rows), part := cells.part(rows))
            live.learn_cells(chunk, encoder, part)
            encoder = live.schema.encoder
            yield len(chunk)

    def _pieces(self, size: int) -> Iterator[Chunk]:
        """What is left to do, in whole minibatches apart from each file's last."""
        done = self.tally.rows
        for path in self.paths:
            held: list[Chunk] = []
            for chunk in read_file(path, self.live.request(labelled=True)):
                skipped, done = min(done, len(chunk)), max(0, done - len(chunk))
                piece = gather([*held, chunk.part(slice(skipped, None))])
                whole = len(piece) // size * size
                held = [piece.part(slice(whole, None))] * (whole < len(piece))
                yield from [piece.part(slice(whole))] * bool(whole)
            yield from held

    def _test(self, chunk: Chunk, cells: Cells | None) -> None:
        """Before any model exists, every guess is wrong."""
        assert chunk.labels
        live, last = self.live, self.tally.last_label
        if cells is None:
            self.tally.add(np.zeros((len(chunk), 1)), np.full(len(chunk), UNKNOWN), [UNKNOWN] * 2, 0)
        else:
            numbers = live.look_up([*chunk.labels, last or ""])
            memories = live.learner.network.memories
            chosen = float(memories.weights() @ torch.arange(len(memories.loss)).double()) if memories else 0
            probabilities = live.probabilities(cells)
            self.tally.add(probabilities, np.array(numbers[:-1]), [numbers[-1], int(np.argmax(live.counts))], chosen)
        self.tally.last_label = chunk.labels[-1]


def _kinds(encoder: Encoder) -> list[str]:
    return [column.kind for column in encoder.columns] if isinstance(encoder, TableEncoder) else []
