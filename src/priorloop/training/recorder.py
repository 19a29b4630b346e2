"""Measuring every member as it learns."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from lightning.pytorch import Trainer

from priorloop.data.schedule import Stage
from priorloop.data.stream import Position, Stream
from priorloop.methods import Learner
from priorloop.posteriors import Posterior
from priorloop.reporting import metrics
from priorloop.storage.checkpoint import Record
from priorloop.training.module import ContinualModule, StreamCallback
from priorloop.training.stopwatch import Stopwatch

log = logging.getLogger(__name__)

MOST_EVALUATIONS = 15
EVALUATION_SHARE = 0.25
"""At most this many test examples are judged for each one trained on, which costs several times as much."""
DISTANT_ROWS = 1000
PICTURES = 5
PICTURED_UNITS = 10


class Recorder(StreamCallback):
    """Evaluates every task from the start, with the mean weights, and scores the posterior at the end."""

    def __init__(
        self,
        stream: Stream,
        records: Sequence[Record],
        stopwatch: Stopwatch,
        learner: Learner,
        evaluations: int | Literal["auto"],
        on_evaluation: Callable[[Record], None] | None = None,
        by_file: bool = False,
    ) -> None:
        """If tasks come `by_file`, each is also scored whole before it is learnt."""
        self.by_file = by_file
        self.stream, self.records, self.stopwatch, self.on_evaluation = stream, records, stopwatch, on_evaluation
        self._evaluated = set()
        for stage in stream.stages:
            count = self._affordable(stage, learner) if evaluations == "auto" else evaluations
            count = min(count, stage.stop - stage.start)
            self._evaluated |= {stage.start + (stage.stop - stage.start) * (i + 1) // count for i in range(count)}
        # Weights change fastest at first, so the pictures come at growing intervals.
        self._has_units = learner.network.model.blocks[0].kind == "dense"
        self._pictured = {round(stream.length ** ((i + 1) / PICTURES)) for i in range(PICTURES) if self._has_units}
        self.stops = self._evaluated | self._pictured
        """The counts of minibatches at which it must see the model."""

    def _affordable(self, stage: Stage, learner: Learner) -> int:
        network = learner.network
        effort = (
            stage.examples * stage.epochs * learner.steps * network.multiplications() / network.model.multiplications()
        )
        judged = sum(len(task.split.test) for task in self.stream.tasks)
        return max(1, min(MOST_EVALUATIONS, int(EVALUATION_SHARE * effort / max(judged, 1))))

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._loggers = trainer.loggers
        if not self.records[0].accuracy:
            with self.stopwatch.paused():
                self._evaluate(pl_module.learner.network, step=0, task=0, for_matrix=True)
                self._score_before(pl_module.learner.network, task=0)

    def after_minibatch(self, module: ContinualModule, position: Position) -> None:
        learner, done = module.learner, position.number + 1
        step = done * learner.steps
        if module.costs or done in self._evaluated or done in self._pictured:
            with self.stopwatch.paused():
                for measured, terms in module.costs.items():
                    self._note(
                        measured,
                        position.task,
                        {
                            name: learner.network.by_job(each)
                            for name, each in ({"cost": sum(terms.values(), torch.zeros(()))} | terms).items()
                        },
                    )
                if done in self._evaluated:
                    self._evaluate(learner.network, step, position.task, for_matrix=position.last)
                if position.last and done < self.stream.length:
                    self._score_before(learner.network, position.task + 1)
                if done in self._pictured:
                    for record, picture in zip(
                        self.records, _first_units(learner.network, learner.network.mean), strict=True
                    ):
                        record.weights[step] = picture
                if done == self.stream.length:
                    self._score(learner)

    def _note(self, step: int, task: int, columns: dict[str, torch.Tensor]) -> None:
        values = torch.stack([column.double() for column in columns.values()], 1).tolist()
        for record, row in zip(self.records, values, strict=True):
            if not record.history or record.history[-1]["step"] != step:
                record.history.append({"step": step, "task": task + 1})
            record.history[-1].update(zip(columns, row, strict=True))

    def _accuracies(self, network: Posterior, rows: Sequence[torch.Tensor], learning: int) -> torch.Tensor:
        """(members, tasks), on the given rows of each task."""
        passes = (self.stream.evaluation_pass(*pair, learning) for pair in zip(self.stream.tasks, rows, strict=True))
        return torch.stack([metrics.accuracy(network.answer, each) for each in passes], 1)

    def _evaluate(self, network: Posterior, step: int, task: int, for_matrix: bool) -> None:
        rows = [each.split.test for each in self.stream.tasks]
        if step:  # no metric reads the tasks beyond the next, which would take half of all the time
            rows[task + 2 :] = [each[:: math.ceil(len(each) / DISTANT_ROWS)] for each in rows[task + 2 :]]
        accuracies = self._accuracies(network, rows, task)
        self._note(step, task, {f"accuracy_{number}": column for number, column in enumerate(accuracies.T, 1)})
        for logger in self._loggers:
            logger.log_metrics(
                {key: value for key, value in self.records[0].history[-1].items() if key != "step"}, step
            )
        for record, row in zip(self.records, accuracies.tolist(), strict=True):
            if for_matrix:
                record.accuracy.append(row)
                record.boundaries += [step] if step else []
            if self.on_evaluation:
                self.on_evaluation(record)

    def _score_before(self, network: Posterior, task: int) -> None:
        stream, dataset = self.stream, self.stream.scenario.dataset
        if self.by_file and stream.earlier_tasks + task:
            split = stream.tasks[task].split
            rows = torch.cat(split if dataset.held_out else split[:2]).unique()
            accuracies = metrics.accuracy(network.answer, stream.evaluation_pass(stream.tasks[task], rows, task - 1))
            for record, accuracy in zip(self.records, accuracies.tolist(), strict=True):
                record.before_learning[task] = accuracy
            if self.on_evaluation:
                name = dataset.schema.history.updates[task - len(stream.tasks)].source
                log.info(f"Before learning {name}, the model gets {accuracy:.2%} of its {len(rows):,} examples right.")

    def _score(self, learner: Learner) -> None:
        network, stream, last = learner.network, self.stream, len(self.stream.tasks) - 1
        sampler = network.predictive(learner.randomness.seek("predict"))
        passes = (stream.evaluation_pass(task, task.split.test, last) for task in stream.tasks)
        nll, ece = torch.stack([metrics.nll_and_ece(sampler, each) for each in passes], 2).tolist()
        scores = {"nll": nll, "ece": ece}
        if all(map(len, validation := [task.split.validation for task in stream.tasks])):
            scores["validation_accuracy"] = self._accuracies(network, validation, last).mean(1).tolist()
        sigma = network.standard_deviation() if self._has_units else None
        for member, record in enumerate(self.records):
            record.scores = {name: values[member] for name, values in scores.items()}
            record.scores |= {"forward_transfer": None} if stream.masks.hide_a_task else {}
            record.units_are_classes = len(network.model.blocks) == 1
            record.sigma = None if sigma is None else _first_units(network, sigma)[member]


def _first_units(network: Posterior, flat: torch.Tensor) -> list[torch.Tensor]:
    return [
        units.to("cpu", torch.float32, copy=True)
        for units in network.layers(network.by_job(flat))[0][:, :PICTURED_UNITS, :-1]
    ]
