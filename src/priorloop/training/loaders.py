"""What can be known of a user's loader, and of the processes that share its task."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, distributed
from torch.utils.data import DataLoader, IterableDataset

from priorloop.batch import Batch
from priorloop.data.stream import Repeatable
from priorloop.errors import PriorloopError
from priorloop.randomness import Randomness

Unpack = Callable[[Any], tuple[Any, Any]]


class TaskData:
    """A task's loader. `to_device` readies a batch for the module, and `example` is a ready one, if it is at hand."""

    def __init__(
        self,
        loader: Iterable[Any],
        unpack: Unpack | None,
        to_device: Callable[[Any], Any],
        size: int | None,
        example: Any,
    ) -> None:
        if isinstance(loader, Iterator):
            raise PriorloopError("the loader is read again when the task ends, so give a DataLoader, not an iterator.")
        self._loader, self._unpack, self._to_device = loader, unpack, to_device
        if example is None:
            with Randomness([0]).globally():
                example = to_device(next(iter(loader), None))
        self.inputs, self._labels = self._pair(example)
        self.batch_size = len(self._labels)
        self._batches = size and math.ceil(size / self.batch_size)  # a stream may be endless
        self.size = size or self._count()
        """This process's share of the examples."""
        self.total = int(sum_over_ranks(torch.tensor(self.size, device=self._labels.device)))

    def check_labels(self, outputs: int) -> None:
        labels = self._labels
        if labels.ndim == 1 and not labels.is_floating_point() and labels.max() >= outputs:
            raise PriorloopError(
                f"the module gives {outputs} logits, but the loader has the label {int(labels.max())}."
            )

    def batch(self, inputs: Any, size: int, classes: int, device: torch.device) -> Batch:
        """The Fisher is under the model's own label distribution, so the targets only give the size."""
        blank = torch.zeros(1, classes, size, device=device)
        return Batch(inputs, blank, None, blank.new_full((), self.size), blank.new_ones(()))

    def sample(self, limit: int | None, classes: int, device: torch.device) -> Iterable[Batch]:
        """About `limit` examples over all processes, in batches from all over the loader, which may be sorted."""
        share = min(1, (limit or math.inf) / self.total)
        numbered = enumerate(itertools.islice(self._loader, self._batches))
        chosen = [batch for index, batch in numbered if math.ceil((index + 1) * share) > math.ceil(index * share)]
        if not chosen:
            raise PriorloopError("the loader gave nothing when it was read again, so the task cannot be remembered.")
        weight = self.size / sum(len(self._pair(self._to_device(batch))[1]) for batch in chosen)

        def batches() -> Iterator[Batch]:
            for inputs, labels in (self._pair(self._to_device(batch)) for batch in chosen):
                yield self.batch(inputs, len(labels), classes, device)._replace(weight=weight)

        return Repeatable(batches)

    def _pair(self, batch: Any) -> tuple[Any, Tensor]:
        pair = self._unpack(batch) if self._unpack else batch
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            found = type(pair).__name__ + (f" of {len(pair)}" if isinstance(pair, tuple | list) else "")
            source = "unpack gives" if self._unpack else "the loader yields"
            raise PriorloopError(f"{source} a {found}, and not (x, y). Give unpack=, from a batch to that pair.")
        if not isinstance(pair[1], Tensor) or not pair[1].ndim:
            raise PriorloopError(f"a batch's y is a {type(pair[1]).__name__}, and not a tensor with a row an example.")
        return pair[0], pair[1]

    def _count(self) -> int:
        """The sampler may take only part of the data set."""
        loader: Any = self._loader
        try:
            if isinstance(loader, DataLoader) and loader.batch_size:
                return len(loader.dataset if isinstance(loader.dataset, IterableDataset) else loader.sampler)  # type: ignore[arg-type]
            return len(loader) * self.batch_size
        except TypeError:
            raise PriorloopError("the loader has no length. Give the task's number of examples as size=.") from None


def ranks() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if ranks() > 1 else 0


def sum_over_ranks(total: Tensor) -> Tensor:
    if ranks() > 1:
        distributed.all_reduce(total := total.contiguous())
    return total
