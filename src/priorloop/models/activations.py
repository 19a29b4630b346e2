"""Hidden activations, each with the fused kernel for its derivative."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Activation(NamedTuple):
    apply: Callable[..., Tensor]
    """(pre-activations, out=) -> outputs"""
    chain: Callable[[Tensor, Tensor], Tensor]
    """(gradient, outputs) -> the gradient times the slope"""
    gain: float
    """Weights from U(±gain/√fan_in) pass a signal on undiminished."""


ACTIVATIONS = {
    "sigmoid": Activation(torch.sigmoid, torch.ops.aten.sigmoid_backward.default, gain=4 * 3**0.5),
    "tanh": Activation(torch.tanh, torch.ops.aten.tanh_backward.default, gain=3**0.5),
    "relu": Activation(
        lambda inputs, out: torch.clamp(inputs, min=0, out=out),
        lambda gradient, outputs: torch.ops.aten.threshold_backward.default(gradient, outputs, 0),
        gain=6**0.5,
    ),
}
