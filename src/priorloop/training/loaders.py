"""What can be known of a user's loader, and of the processes that share its task."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, distributed
from torch.utils.data import DataLoader, IterableDataset

from priorloop.errors import PriorloopError


def pair(batch: Any) -> tuple[Any, Any]:
    if not (isinstance(batch, tuple | list) and len(batch) == 2):
        found = f"{type(batch).__name__} of {len(batch)}" if isinstance(batch, tuple | list) else type(batch).__name__
        raise PriorloopError(f"the loader yields a {found}, and not (x, y). Give unpack=, from a batch to that pair.")
    return batch[0], batch[1]


def check_labels(labels: Any, outputs: int) -> None:
    if not isinstance(labels, Tensor) or not labels.ndim:
        raise PriorloopError(f"a batch's y is a {type(labels).__name__}, and not a tensor with a row for each example.")
    if labels.ndim == 1 and not labels.is_floating_point() and labels.max() >= outputs:
        raise PriorloopError(f"the module gives {outputs} logits, but the loader has the label {int(labels.max())}.")


def count_examples(loader: Iterable[Any], batch_size: int) -> int:
    """In one epoch of this process. The sampler may take only part of the data set."""
    try:
        if isinstance(loader, DataLoader) and loader.batch_size:
            return len(loader.dataset if isinstance(loader.dataset, IterableDataset) else loader.sampler)  # type: ignore[arg-type]
        return len(loader) * batch_size  # type: ignore[arg-type]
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
