"""The MLP with point weights, which every other network builds on."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.networks.activations import ACTIVATIONS
from priorloop.networks.algebra import product
from priorloop.randomness import Randomness

PREDICTIVE_SAMPLES = 32


@dataclass
class Trace:
    """What a forward pass leaves for the backward pass."""

    inputs: list[Tensor]
    """Each layer's input, as (members, width + 1, columns)."""
    logits: Tensor
    """(members, classes, samples, examples)"""
    noise: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """For each sampled layer, ε and the standard deviation that scaled it."""
    squares: list[Tensor] = field(default_factory=list)
    """For each sampled layer, its input squared."""


class Network(nn.Module):
    """A stack of MLPs that train side by side, one per member.

    All parameters lie in `theta`, (members, rows, weights), so an update is one operation for the
    whole network. Row 0 holds the mean weights. A layer is (outputs, inputs + 1) with the bias
    last, so a new class only lengthens `theta`.

    The backward pass is written out: it is faster than autograd at these sizes, and it exposes the
    per-example gradients that curvature needs. The tests check it against autograd.
    """

    def __init__(
        self,
        shape: Sequence[int],
        classes: int,
        randomness: Randomness,
        hidden: Sequence[int],
        activation: str = "sigmoid",
        dropout: float = 0.0,
        init_scale: float | None = None,
        init_sd: float | None = None,
    ) -> None:
        """Weights start from U(±init_scale/√fan_in), or from N(0, init_sd²) cut at ±2 sd.

        The default scale is 1, and the activation's gain between hidden layers, so that deep networks learn.
        """
        super().__init__()
        self.dropout = dropout
        self.activation = ACTIVATIONS[activation]
        widths = [math.prod(shape), *hidden, classes]
        self.shapes = [(outputs, inputs + 1) for inputs, outputs in itertools.pairwise(widths)]
        self._sizes = [outputs * width for outputs, width in self.shapes]
        self.members = randomness.members
        signed = 2 * randomness.seek("weights").uniform(sum(self._sizes)) - 1
        if init_sd is None:
            mean = signed * (1 if init_scale is None else init_scale) / self.fan_in().sqrt()
            for layer in self.layers(mean)[1:-1] if init_scale is None else ():
                layer.mul_(self.activation.gain)
        else:
            mean = init_sd * 2**0.5 * torch.erfinv(signed * torch.erf(torch.tensor(2**0.5)))
        self.theta = nn.Parameter(mean.expand(self.members, -1)[:, None].clone(), requires_grad=False)

    @property
    def mean(self) -> Tensor:
        return self.theta[:, 0]

    def fan_in(self) -> Tensor:
        """For each weight, the number of inputs to its layer."""
        return torch.cat([torch.full((out * width,), width - 1.0) for out, width in self.shapes])

    def layers(self, flat: Tensor) -> list[Tensor]:
        """View (members, weights) as one matrix per layer."""
        pieces = flat.split_with_sizes(self._sizes, 1)
        return [piece.view(-1, *shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    @staticmethod
    def flatten(layers: Sequence[Tensor]) -> Tensor:
        return torch.cat([layer.flatten(1) for layer in layers], 1)

    def move(self, change: Tensor) -> None:
        self.theta.add_(change)

    def forward(self, inputs: Tensor) -> Trace:
        """The pass through the mean weights."""
        *hidden, last = self.layers(self.mean)
        layer_inputs = [inputs]
        for weights in hidden:
            layer_inputs.append(self.activate(product(weights, layer_inputs[-1])))
        return Trace(layer_inputs, product(last, layer_inputs[-1])[:, :, None])

    def training_pass(self, inputs: Tensor, randomness: Randomness) -> Trace:
        """The pass that gradients are taken through. `dropout` acts on the inputs alone."""
        if self.dropout:
            share = round(256 * (1 - self.dropout)) / 256
            kept = randomness.bernoulli(share, *inputs.mT.shape[1:]).mul_(1 / share)
            kept[:, :, -1].fill_(1)
            inputs = inputs * kept.mT
        return self.forward(inputs)

    def sampler(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        """The posterior predictive: a function from inputs to (members, classes, samples, examples) logits.

        All examples share its noise, so that no prediction depends on the rest of its batch.
        """
        return lambda inputs: self.forward(inputs).logits

    def activate(self, pre_activations: Tensor) -> Tensor:
        """Apply the activation, and append the row of ones that meets the next bias."""
        members, width, columns = pre_activations.shape
        outputs = pre_activations.new_empty(members, width + 1, columns)
        outputs[:, width].fill_(1)
        self.activation.apply(pre_activations, out=outputs[:, :width])
        return outputs

    def deltas(self, trace: Trace, at_logits: Tensor) -> list[Tensor]:
        """Carry each example's gradient from the logits to every layer's pre-activations."""
        deltas = [at_logits.flatten(2)]
        for weights, inputs in zip(self.layers(self.mean)[:0:-1], trace.inputs[:0:-1], strict=True):
            at_outputs = product(weights.mT, deltas[-1])
            deltas.append(self.activation.chain(at_outputs[:, :-1], inputs[:, :-1]))
        return deltas[::-1]

    def gradient(self, trace: Trace, at_logits: Tensor) -> Tensor:
        """The gradient at `theta`, given the gradient at the logits."""
        gradient = torch.empty_like(self.mean)
        for delta, inputs, layer in zip(
            self.deltas(trace, at_logits), trace.inputs, self.layers(gradient), strict=True
        ):
            product(delta, inputs.mT, out=layer)
        return gradient[:, None]

    def multiplications(self) -> int:
        """The work of one member's training pass, for one example."""
        return sum(self._sizes)

    @classmethod
    def footprint(cls, widths: Sequence[int], batch_size: int, **arguments: Any) -> int:
        """An upper estimate of the floats that one member needs to train, from its layers' widths."""
        weights = sum(outputs * (inputs + 1) for inputs, outputs in itertools.pairwise(widths))
        return 16 * weights + 6 * sum(widths) * batch_size

    def standard_deviation(self) -> Tensor | None:
        """Each weight's posterior σ, as (members, weights), where there is one."""
        return None
