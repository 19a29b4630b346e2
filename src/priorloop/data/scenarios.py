"""Scenarios turn a data set into tasks. A task is a view, so it holds no copy of the data."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from priorloop.data.dataset import Dataset, Split
from priorloop.data.history import History
from priorloop.data.schema import Schema
from priorloop.errors import PriorloopError, some_of
from priorloop.randomness import Randomness

Order = str | list[str]
"""The classes' order: "natural", "shuffled", or a list."""


@dataclass(frozen=True)
class Task:
    split: Split
    view: Callable[[Tensor], Tensor] = lambda inputs: inputs
    """Transforms (members, examples, width + 1) inputs."""


@dataclass(frozen=True)
class Scenario:
    dataset: Dataset
    tasks: list[Task]
    heads: list[list[int]] | None = None
    """Groups of classes that compete only among themselves."""


def instalments(dataset: Dataset, randomness: Randomness) -> Scenario:
    """A task for each training file."""
    return Scenario(dataset, [Task(split) for split in dataset.splits])


def single(dataset: Dataset, randomness: Randomness) -> Scenario:
    return Scenario(dataset, [Task(_only_split(dataset))])


def permuted(dataset: Dataset, randomness: Randomness, tasks: int) -> Scenario:
    """The data as it is, and then under fixed permutations of its features."""
    split, width = _only_split(dataset), dataset.schema.width
    orders = [randomness.seek("permutation", task).permutation(width) for task in range(1, tasks)]
    with_bias = [torch.nn.functional.pad(order, (0, 1), value=width).to(dataset.labels.device) for order in orders]
    return Scenario(dataset, [Task(split), *(Task(split, partial(_permute, order)) for order in with_bias)])


def rotated(dataset: Dataset, randomness: Randomness, tasks: int, angle: float) -> Scenario:
    """Task t turns the images anticlockwise by t·angle degrees, with bilinear sampling."""
    if not dataset.schema.is_image:
        raise PriorloopError("scenario=rotated needs images.")
    split = _only_split(dataset)
    views = [partial(_rotate, dataset.schema, task * angle) for task in range(1, tasks)]
    return Scenario(dataset, [Task(split), *(Task(split, view) for view in views)])


def split_class(dataset: Dataset, randomness: Randomness, tasks: int, order: Order) -> Scenario:
    """The classes are divided among the tasks, and all compete in one head."""
    return _by_class(dataset, _class_groups(dataset, randomness, tasks, order, smallest=1))


def split_task(dataset: Dataset, randomness: Randomness, tasks: int, order: Order, at_once: bool) -> Scenario:
    """Each task's classes have a head of their own. `at_once` learns all heads as one task, for a ceiling."""
    heads = _class_groups(dataset, randomness, tasks, order, smallest=2)
    return replace(single(dataset, randomness) if at_once else _by_class(dataset, heads), heads=heads)


def split_domain(dataset: Dataset, randomness: Randomness, tasks: int, order: Order) -> Scenario:
    """All tasks share their outputs: one for each task's first class, one for its second, and so on."""
    classes, groups = dataset.schema.classes, _class_groups(dataset, randomness, tasks, order, smallest=2)
    if len(classes) % tasks:
        raise PriorloopError(f"tasks={tasks}: tasks that share outputs must divide the {len(classes)} classes evenly.")
    names = ["|".join(classes[number] for number in sharing) for sharing in zip(*groups, strict=True)]
    outputs = dataset.labels.new_tensor(groups).flatten().argsort() % len(names)
    merged = replace(
        dataset,
        labels=outputs[dataset.labels],
        schema=replace(dataset.schema, classes=names, history=History(dataset.schema.history.updates)),
    )
    return replace(_by_class(dataset, groups), dataset=merged)


def _by_class(dataset: Dataset, groups: list[list[int]]) -> Scenario:
    whole, labels = _only_split(dataset), dataset.labels
    splits = [Split(*(rows[torch.isin(labels[rows], labels.new_tensor(each))] for rows in whole)) for each in groups]
    if any(len(full) and not len(part) for split in splits for full, part in zip(whole, split, strict=True)):
        raise PriorloopError(f"tasks={len(groups)}: some task's classes have no training or no test examples.")
    return Scenario(dataset, [Task(split) for split in splits])


def _class_groups(dataset: Dataset, randomness: Randomness, tasks: int, order: Order, smallest: int) -> list[list[int]]:
    """Where they cannot be equal, the first are one larger."""
    classes = dataset.schema.classes
    if tasks > (most := len(classes) // smallest):
        raise PriorloopError(f"tasks={tasks}: {len(classes)} classes make at most {most} tasks here.")
    if order == "natural":
        numbers = torch.arange(len(classes))
    elif order == "shuffled":
        numbers = randomness.seek("classes").permutation(len(classes))[0]
    else:
        numbers = torch.tensor(_listed(classes, order))
    return [group.tolist() for group in numbers.tensor_split(tasks)]


def _listed(classes: list[str], order: Sequence[str]) -> list[int]:
    """Every class once, by its name or else by its number from 0, as published orders are."""
    by_number = all(entry.isdecimal() for entry in order) and not any(name.isdecimal() for name in classes)
    names = list(map(str, range(len(classes)))) if by_number else classes
    if sorted(order) != sorted(names):
        wrong = (Counter(order) - Counter(names)) or (Counter(names) - Counter(order))
        raise PriorloopError(f"class_order must list each of the {len(names)} classes once. See: {some_of(wrong)}.")
    return list(map(names.index, order))


def _only_split(dataset: Dataset) -> Split:
    if len(dataset.splits) > 1:
        raise PriorloopError("scenario= makes its tasks from one data.train entry. Drop it for a task per entry.")
    return dataset.splits[0]


def _permute(order: Tensor, inputs: Tensor) -> Tensor:
    if len(order) == 1:
        return inputs.flatten(0, 1).index_select(1, order[0]).view_as(inputs)
    shape = len(order), *inputs.shape[1:]
    return inputs.expand(shape).gather(2, order[:, None].expand(shape))


def _rotate(schema: Schema, degrees: float, inputs: Tensor) -> Tensor:
    height, width = schema.shape[:2]
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    # grid_sample's coordinates run from −1 to 1 along each side, whatever its length.
    turn = inputs.new_tensor([[[cos, -sin * height / width, 0], [sin * width / height, cos, 0]]])
    grid = torch.nn.functional.affine_grid(turn, [1, 1, height, width], align_corners=False)
    result = inputs.clone()
    planes = schema.images(result).movedim(-1, 2)
    turned = torch.nn.functional.grid_sample(planes.reshape(1, -1, height, width), grid, align_corners=False)
    planes.copy_(turned.view_as(planes))
    return result
