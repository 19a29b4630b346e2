"""Hidden activations, each with the fused kernel for its derivative."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Activation(NamedTuple):
    apply: Callable[..., Tensor]
    """(pre-activations, out=) -> outputs"""
    chain: Callable[[Tensor, Tensor], Tensor]
    """(gradient, outputs) -> the gradient times the slope"""
    gain: float
    """Weights from U(±gain/√fan_in) pass a signal on undiminished."""


SIGMOID = Activation(torch.sigmoid, torch.ops.aten.sigmoid_backward.default, gain=4 * 3**0.5)
TANH = Activation(torch.tanh, torch.ops.aten.tanh_backward.default, gain=3**0.5)
RELU = Activation(
    lambda inputs, out: torch.clamp(inputs, min=0, out=out),
    lambda gradient, outputs: torch.ops.aten.threshold_backward.default(gradient, outputs, 0),
    gain=6**0.5,
)


def half_and_half(first: Activation, second: Activation) -> Activation:
    """Each takes half of a layer's units."""

    def by_half(*tensors: Tensor) -> Iterator[tuple[Any, ...]]:
        return zip((first, second), *(each.tensor_split(2, 1) for each in tensors), strict=True)

    def apply(inputs: Tensor, out: Tensor) -> Tensor:
        for activation, own_inputs, own_out in by_half(inputs, out):
            activation.apply(own_inputs, out=own_out)
        return out

    def chain(gradient: Tensor, outputs: Tensor) -> Tensor:
        return torch.cat([activation.chain(*own) for activation, *own in by_half(gradient, outputs)], 1)

    return Activation(apply, chain, gain=(first.gain * second.gain) ** 0.5)


ACTIVATIONS = {"sigmoid": SIGMOID, "tanh": TANH, "relu": RELU, "relu_tanh": half_and_half(RELU, TANH)}
