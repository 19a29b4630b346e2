"""The built-in networks for images. Each takes an example's (channels, height, width), and the number of classes."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from priorloop.errors import PriorloopError


def cnn(shape: Sequence[int], classes: int, dropout: float) -> nn.Module:
    """Three 3 × 3 convolutions of stride 2, and 256 dense units."""
    trunk = nn.Sequential()
    for inputs, outputs in (shape[0], 32), (32, 64), (64, 64):
        trunk.extend([nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.ReLU(inplace=True)])
    features = _features(trunk, shape)
    network = trunk.extend([nn.Linear(features, 256), nn.ReLU(), nn.Dropout(dropout), nn.Linear(256, classes)])
    for layer in list(network)[:-1]:
        if isinstance(layer, nn.Conv2d | nn.Linear):  # torch's own start fades the signal, and wastes the first epochs
            nn.init.kaiming_normal_(layer.weight)
    return network


def alexnet(shape: Sequence[int], classes: int) -> nn.Module:
    """The five layers of Serrà et al. (2018), with BatchNorm and no biases as in GPM (Saha et al. 2021).

    BatchNorm keeps running statistics here, so that no prediction depends on the rest of its batch.
    """
    trunk = nn.Sequential()
    for inputs, outputs, side, dropout in (shape[0], 64, 4, 0.2), (64, 128, 3, 0.2), (128, 256, 2, 0.5):
        trunk.extend([nn.Conv2d(inputs, outputs, side, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()])
        trunk.extend([nn.Dropout(dropout), nn.MaxPool2d(2)])
    for inputs in (_features(trunk, shape), 2048):
        trunk.extend([nn.Linear(inputs, 2048, bias=False), nn.BatchNorm1d(2048), nn.ReLU(), nn.Dropout(0.5)])
    return trunk.append(nn.Linear(2048, classes, bias=False))


def _features(trunk: nn.Sequential, shape: Sequence[int]) -> int:
    """Flatten the trunk's output, and return its width."""
    try:
        with torch.no_grad():
            (_, width) = trunk.append(nn.Flatten()).eval()(torch.zeros(1, *shape)).shape
    except RuntimeError:
        raise PriorloopError(f"images of {shape[1]} × {shape[2]} pixels are too small for this model.") from None
    trunk.train()
    return int(width)


BUILT_IN: dict[str, Callable[..., nn.Module]] = {"cnn": cnn, "alexnet": alexnet}
