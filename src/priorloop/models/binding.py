"""Dividing a module's trainable parameters into blocks, from what one pass does with them."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.models.base import Block
from priorloop.models.layers import Layer, count_uses, multiplies_columns, output_columns

Call = tuple[Layer, Tensor, Tensor]
"""A layer, with the input and the output of one of its calls."""


@dataclass(frozen=True)
class Binding:
    """A block, and the parameters that it stands for: a weight, and perhaps its bias."""

    block: Block
    parameters: dict[str, nn.Parameter]
    layer: Layer | None = None


def views(bindings: Sequence[Binding], flat: Tensor) -> Iterator[Tensor]:
    """Each trainable parameter's part of (1, weights), in its own shape."""
    for binding, piece in zip(bindings, flat[0].split([each.block.size for each in bindings]), strict=True):
        matrix = piece.view(binding.block.shape)
        parts = [matrix[:, :-1], matrix[:, -1]] if len(binding.parameters) == 2 else [matrix]
        yield from (part.view(each.shape) for part, each in zip(parts, binding.parameters.values(), strict=True))


def gather(bindings: Sequence[Binding], values: Iterable[Tensor | None]) -> Tensor:
    """Lay out a value for each trainable parameter, such as its gradient, as (1, weights). None is 0."""
    device = next(iter(bindings[0].parameters.values())).device
    flat = torch.empty(1, sum(each.block.size for each in bindings), dtype=torch.float32, device=device)
    for view, value in zip(views(bindings, flat), values, strict=True):
        view.zero_() if value is None else view.copy_(value.detach().to_dense())
    return flat


@contextlib.contextmanager
def hooked(layers: Iterable[Layer], change: Callable[[Layer, Tensor, Tensor], Tensor]) -> Iterator[None]:
    """Pass each call's input and output to `change`, ahead of the user's own hooks, and go on with its result."""

    def hook(layer: Any, arguments: tuple[Tensor, ...], keywords: dict[str, Tensor], output: Tensor) -> Tensor:
        return change(layer, arguments[0] if arguments else keywords["input"], output)

    with contextlib.ExitStack() as handles:
        for layer in layers:
            handles.enter_context(layer.register_forward_hook(hook, with_kwargs=True, prepend=True))
        yield


@contextlib.contextmanager
def recording(layers: Iterable[Layer]) -> Iterator[list[Call]]:
    calls: list[Call] = []

    def record(layer: Layer, inputs: Tensor, output: Tensor) -> Tensor:
        calls.append((layer, inputs.detach(), output))
        return output.clone()  # or an in-place ReLU would overwrite it

    with hooked(layers, record):
        yield calls


def candidate_layers(module: nn.Module) -> dict[str, Any]:
    return {name: layer for name, layer in module.named_modules() if multiplies_columns(layer)}


def bind(module: nn.Module, calls: list[Call], logits: Tensor) -> list[Binding]:
    """The layers in the order of their use, and then a block for each other parameter.

    A layer has no (a, g) if anything else reads its parameters, as tied weights and attention's output are read.
    """
    rest = {parameter: name for name, parameter in module.named_parameters() if parameter.requires_grad}
    uses = dict(zip(rest, count_uses(logits, rest), strict=True))
    last_call = {layer: index for index, (layer, _, _) in enumerate(calls)}
    bindings = []
    for name, layer in sorted(candidate_layers(module).items(), key=lambda pair: last_call.get(pair[1], -1)):
        own = [(inputs, output) for each, inputs, output in calls if each is layer]
        parameters = [each for each in (layer.weight, layer.bias) if each is not None and each.requires_grad]
        if all(each in rest and uses[each] <= len(own) for each in parameters):
            columns = sum(output_columns(layer, output).shape[1] for _, output in own)
            dense = isinstance(layer, nn.Linear) and [inputs.shape[:-1] for inputs, _ in own] == [logits.shape[:1]]
            shape = len(layer.weight), layer.weight[0].numel() + len(parameters) - 1
            block = Block(
                name or "layer", shape, "dense" if dense else "shared", columns // len(logits), type(layer).__name__
            )
            bindings.append(Binding(block, {rest.pop(each): each for each in parameters}, layer))
    for parameter, name in rest.items():
        owner = type(module.get_submodule(name.rpartition(".")[0])).__name__
        bindings.append(Binding(Block(name, (1, parameter.numel()), "other", layer=owner), {name: parameter}))
    return bindings
