"""Scenarios turn a data set into tasks. A task is a view, so it holds no copy of the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from priorloop.data.dataset import Dataset, Split
from priorloop.errors import PriorloopError
from priorloop.randomness import Randomness


@dataclass(frozen=True)
class Task:
    split: Split
    view: Callable[[Tensor], Tensor] = lambda inputs: inputs
    """Transforms (members, examples, width + 1) inputs."""


@dataclass(frozen=True)
class Curriculum:
    dataset: Dataset
    tasks: list[Task]
    heads: list[list[int]] | None = None
    """Groups of classes that compete only among themselves."""


def instalments(dataset: Dataset, randomness: Randomness) -> Curriculum:
    """A task for each training file."""
    return Curriculum(dataset, [Task(split) for split in dataset.splits])


def single(dataset: Dataset, randomness: Randomness) -> Curriculum:
    return Curriculum(dataset, [Task(_only_split(dataset))])


def permuted(dataset: Dataset, randomness: Randomness, tasks: int) -> Curriculum:
    """The data as it is, and then under fixed permutations of its features."""
    split, width = _only_split(dataset), dataset.schema.width
    orders = [randomness.seek("permutation", task).permutation(width) for task in range(1, tasks)]
    with_bias = [torch.nn.functional.pad(order, (0, 1), value=width).to(dataset.inputs.device) for order in orders]
    return Curriculum(dataset, [Task(split), *(Task(split, partial(_permute, order)) for order in with_bias)])


def rotated(dataset: Dataset, randomness: Randomness, tasks: int, angle: float) -> Curriculum:
    """Task t turns the images anticlockwise by t·angle degrees, with bilinear sampling."""
    if not dataset.schema.is_image:
        raise PriorloopError("scenario=rotated needs images.")
    split, device = _only_split(dataset), dataset.inputs.device
    turns = [_rotation(dataset.schema.shape, task * angle) for task in range(1, tasks)]
    views = [partial(_resample, sources.to(device), weights.to(device)) for sources, weights in turns]
    return Curriculum(dataset, [Task(split), *(Task(split, view) for view in views)])


def split_class(dataset: Dataset, randomness: Randomness, tasks: int) -> Curriculum:
    """Each task brings two classes, and all compete in one head."""
    classes = len(dataset.schema.classes)
    if 2 * tasks > classes:
        raise PriorloopError(f"tasks={tasks}: {classes} classes make at most {classes // 2} tasks of two.")
    whole = _only_split(dataset)
    splits = [Split(*(rows[dataset.labels[rows] // 2 == task] for rows in whole)) for task in range(tasks)]
    if any(len(full) and not len(part) for split in splits for full, part in zip(whole, split, strict=True)):
        raise PriorloopError(f"tasks={tasks}: some pair of classes has no training or no test examples.")
    return Curriculum(dataset, [Task(split) for split in splits])


def split_task(dataset: Dataset, randomness: Randomness, tasks: int) -> Curriculum:
    """Each task brings two classes, in a head of its own."""
    heads = [[2 * task, 2 * task + 1] for task in range(tasks)]
    return replace(split_class(dataset, randomness, tasks), heads=heads)


def split_domain(dataset: Dataset, randomness: Randomness, tasks: int) -> Curriculum:
    """Each task brings two classes, and all share two outputs: first of the pair, or second."""
    names = ["|".join(dataset.schema.classes[side : 2 * tasks : 2]) for side in (0, 1)]
    merged = replace(dataset, labels=dataset.labels % 2, schema=dataset.schema.with_classes(names))
    return replace(split_class(dataset, randomness, tasks), dataset=merged)


def _only_split(dataset: Dataset) -> Split:
    if len(dataset.splits) > 1:
        raise PriorloopError("scenario= makes its tasks from one data.train entry. Drop it for a task per entry.")
    return dataset.splits[0]


def _permute(order: Tensor, inputs: Tensor) -> Tensor:
    if len(order) == 1:
        return inputs.flatten(0, 1).index_select(1, order[0]).view_as(inputs)
    shape = len(order), *inputs.shape[1:]
    return inputs.expand(shape).gather(2, order[:, None].expand(shape))


def _resample(sources: Tensor, weights: Tensor, inputs: Tensor) -> Tensor:
    result = torch.zeros_like(inputs)
    for source, weight in zip(sources, weights, strict=True):
        result.addcmul_(_permute(source[None], inputs), weight)
    return result


def _rotation(shape: tuple[int, ...], degrees: float) -> tuple[Tensor, Tensor]:
    """The four features that each rotated feature blends, and their weights."""
    height, width, channels = *shape[:2], math.prod(shape[2:])
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    down = torch.arange(height)[:, None] - (height - 1) / 2
    across = torch.arange(width) - (width - 1) / 2
    y, x = cos * down + sin * across + (height - 1) / 2, cos * across - sin * down + (width - 1) / 2
    rows = y.floor() + torch.tensor([0, 0, 1, 1])[:, None, None]
    columns = x.floor() + torch.tensor([0, 1, 0, 1])[:, None, None]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    weights = (1 - (y - rows).abs()) * (1 - (x - columns).abs()) * inside
    sources = ((rows * width + columns) * inside).long()[..., None] * channels + torch.arange(channels)
    return (
        torch.nn.functional.pad(sources.flatten(1), (0, 1), value=height * width * channels),
        torch.nn.functional.pad(weights.flatten(1).repeat_interleave(channels, 1), (0, 1), value=0.25),
    )
