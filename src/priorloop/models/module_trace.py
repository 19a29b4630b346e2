"""A pass through a module, with autograd's graph behind it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.models.base import Trace
from priorloop.models.binding import Binding, Call, gather
from priorloop.models.layers import Layer, input_columns, output_columns


class ModuleTrace(Trace):
    def __init__(
        self, bindings: Sequence[Binding], logits: Tensor, leaves: list[dict[str, Tensor]], calls: Sequence[Call] = ()
    ) -> None:
        """`leaves` holds the weights, or their means and their variances."""
        self._bindings, self._tracked, self._leaves, self._calls = bindings, logits, leaves, calls
        self.logits = logits.detach()
        self.inputs = _Columns(bindings, [(layer, a) for layer, a, _ in calls], input_columns, axis=1) if calls else []

    def deltas(self, at_logits: Tensor) -> list[Tensor]:
        at_outputs = self._backward([output for _, _, output in self._calls], at_logits)
        values = [(layer, g) for (layer, _, _), g in zip(self._calls, at_outputs, strict=True)]
        return list(_Columns(self._bindings, values, output_columns, axis=0))

    def gradient(self, at_logits: Tensor) -> Tensor:
        count = len(self._leaves[0])
        found = self._backward([leaf for row in self._leaves for leaf in row.values()], at_logits)
        at_weights = gather(self._bindings, found[:count])
        if len(self._leaves) == 1:
            return at_weights[:, None]
        return torch.stack([at_weights, 2 * gather(self._bindings, found[count:])], 1)

    def push_forward(self, shifts: Sequence[Tensor]) -> Tensor:
        (of_head,) = shifts
        return of_head[:, : self.logits.shape[1]]

    def _backward(self, tensors: Sequence[Tensor], at_logits: Tensor) -> list[Tensor]:
        """What the logits do not depend on gets zeros."""
        tracked = [tensor for tensor in tensors if tensor.requires_grad]
        found = (
            torch.autograd.grad(self._tracked, tracked, at_logits, retain_graph=True, allow_unused=True)
            if tracked
            else ()
        )
        known = {tensor: gradient for tensor, gradient in zip(tracked, found, strict=True) if gradient is not None}
        return [known[tensor] if tensor in known else torch.zeros_like(tensor) for tensor in tensors]


class _Columns(Sequence[Tensor]):
    """Each layer's a or g, made when it is asked for, since a convolution's patches are many times its input."""

    def __init__(
        self,
        bindings: Sequence[Binding],
        values: Sequence[tuple[Layer, Tensor]],
        as_columns: Callable[[Layer, Tensor], Tensor],
        axis: int,
    ) -> None:
        self.layers = [(each.layer, each.block.shape[axis]) for each in bindings if each.layer is not None]
        self.values, self.as_columns = values, as_columns

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, index: Any) -> Any:
        """A layer that was called twice has both calls' columns, and one that was not called has none."""
        layer, width = self.layers[index]
        rows = [self.as_columns(layer, value).T.float() for each, value in self.values if each is layer]
        if not rows:
            return torch.zeros(1, width, 0, device=layer.weight.device)
        joined = rows[0] if len(rows) == 1 else torch.cat(rows)
        return nn.functional.pad(joined, (0, width - joined.shape[1]), value=1).T[None]
