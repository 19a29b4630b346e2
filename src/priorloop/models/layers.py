"""Seeing a module's dense and convolutional layers as matrices that multiply columns."""

import collections
from collections.abc import Iterable

import torch
from torch import Tensor, nn

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
Layer = nn.Linear | Convolution


def multiplies_columns(layer: nn.Module) -> bool:
    """Whether a layer's output is exactly its own trainable weight times its input's columns."""
    weight = dict(layer.named_parameters(recurse=False)).get("weight")
    if weight is None or not weight.requires_grad:
        return False
    if isinstance(layer, Convolution):
        standard = type(layer).forward in (nn.Conv1d.forward, nn.Conv2d.forward, nn.Conv3d.forward)
        return standard and layer.groups == 1
    return isinstance(layer, nn.Linear) and type(layer).forward is nn.Linear.forward


def input_columns(layer: Layer, inputs: Tensor) -> Tensor:
    """(inputs, columns). A convolution is a dense layer over its patches."""
    if isinstance(layer, nn.Linear):
        return inputs.reshape(-1, layer.in_features).T
    patches = nn.functional.pad(inputs, _padding(layer), layer.padding_mode.replace("zeros", "constant"))
    for axis, (side, stride, gap) in enumerate(zip(layer.kernel_size, layer.stride, layer.dilation, strict=True), 2):
        patches = patches.unfold(axis, gap * (side - 1) + 1, stride)[..., ::gap]
    # (examples, channels, *positions, *kernel), with the channels moved beside the kernel as in the weight
    return patches.movedim(1, inputs.ndim - 1).flatten(inputs.ndim - 1).flatten(0, -2).T


def output_columns(layer: Layer, outputs: Tensor) -> Tensor:
    """(outputs, columns), in the order of `input_columns`."""
    return (outputs if isinstance(layer, nn.Linear) else outputs.movedim(1, -1)).reshape(-1, len(layer.weight)).T


def _padding(layer: Convolution) -> list[int]:
    """Before and after each axis, from the last, as `pad` takes it."""
    if isinstance(layer.padding, str):
        reaches = (gap * (side - 1) for side, gap in zip(layer.kernel_size, layer.dilation, strict=True))
        totals = [reach if layer.padding == "same" else 0 for reach in reaches]
    else:
        totals = [2 * each for each in layer.padding]
    return [amount for total in reversed(totals) for amount in (total // 2, total - total // 2)]


def count_uses(output: Tensor, leaves: Iterable[Tensor]) -> list[int]:
    """How many of the operations behind `output` read each leaf."""
    uses: collections.Counter[int] = collections.Counter()
    waiting, seen = [output.grad_fn], set[torch.autograd.graph.Node]()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            sources = [source for source, _ in node.next_functions]
            uses.update(id(source.variable) for source in sources if hasattr(source, "variable"))  # type: ignore[union-attr]
            waiting += sources
    return [uses[id(leaf)] for leaf in leaves]
