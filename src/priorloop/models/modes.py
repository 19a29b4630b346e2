"""A module's training and evaluation modes, which its owner must find as they left them."""

import contextlib
import functools
import weakref
from collections.abc import Iterator

from torch import nn

_held = weakref.WeakSet[nn.Module]()
"""A copy of a held layer has its `train` too, but is not held."""


def running_norms(module: nn.Module) -> dict[str, nn.Module]:
    return {name: each for name, each in module.named_modules() if getattr(each, "track_running_stats", False)}


@contextlib.contextmanager
def in_mode(module: nn.Module, training: bool) -> Iterator[None]:
    """`train(False)` may fold trainable weights into frozen ones, as loralib's does, so only the flags are cleared."""
    before = {layer: layer.training for layer in module.modules()}
    module.train()
    for layer in () if training else before:
        layer.training = False
    try:
        yield
    finally:
        if not before[module]:
            module.eval()
        for layer, mode in before.items():
            layer.training = mode


@contextlib.contextmanager
def holding_statistics(layer: nn.Module, owner: nn.Module) -> Iterator[None]:
    """Keep a layer in evaluation mode, though a loop may call `train()` at any time. Compiled code would miss a hook.

    Afterwards it has its `owner`'s mode again, unless it had been set apart.
    """
    apart = owner.training and not layer.training
    _held.add(layer)
    vars(layer).update(training=False, train=functools.partial(_train_unless_held, layer))
    yield
    _held.discard(layer)
    vars(layer).pop("train", None)
    layer.training = owner.training and not apart


def _train_unless_held(layer: nn.Module, mode: bool = True) -> nn.Module:
    return type(layer).train(layer, mode and layer not in _held)
