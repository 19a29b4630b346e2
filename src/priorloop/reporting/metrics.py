"""Per-task metrics, for every member at once. A `model` maps inputs to (members, classes, samples, examples) logits."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_calibration_error, multiclass_stat_scores

from priorloop.batch import Batch

CALIBRATION_BINS = 15


def accuracy(model: Callable[[Tensor], Tensor], data: Iterable[Batch]) -> Tensor:
    """The share of examples that are right. One whose class the model lacks is wrong."""
    predictions, labels = [], []
    for batch in data:
        predictions.append(batch.masked(model(batch.inputs))[:, :, 0].max(1).indices)
        known, label = batch.targets.max(1)
        labels.append(torch.where(known > 0, label, classes := batch.targets.shape[1]))
    counts = [
        multiclass_stat_scores(member, torch.cat(labels, 1)[0], classes + 1, average="micro", validate_args=False)
        for member in torch.cat(predictions, 1)
    ]
    scores = torch.stack(counts).double()
    return scores[:, 0] / scores[:, -1]  # true positives, over support


def calibration_error(confidence: Tensor, right: Tensor) -> Tensor:
    within = confidence.double().nan_to_num().clamp(0, 1 - 1e-9)
    return binary_calibration_error(within, right.double(), CALIBRATION_BINS, validate_args=False)


def nll_and_ece(model: Callable[[Tensor], Tensor], data: Iterable[Batch]) -> Tensor:
    """(2, members), from the samples' mean probabilities. The NLL leaves out classes that the model lacks."""
    columns = []
    for batch in data:
        samples = batch.masked(model(batch.inputs)).log_softmax(1)
        log_probabilities = samples.logsumexp(2) - math.log(samples.shape[2])
        confidence, choice = log_probabilities.max(1, keepdim=True)
        targets = batch.targets.expand_as(log_probabilities)
        fit = (log_probabilities * targets).sum(1)
        columns.append(torch.stack([fit, targets.sum(1), confidence[:, 0].exp(), targets.gather(1, choice)[:, 0]]))
    fit, known, confidence, right = torch.cat(columns, 2).double()
    ece = list(map(calibration_error, confidence, right))
    return torch.stack([-fit.sum(1) / known.sum(1), torch.stack(ece)])
