"""The stacked MLP: a network for each member, side by side.

Its backward passes are written out, which is faster than autograd at these sizes. The tests check them against it.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from priorloop.algebra import product
from priorloop.models.activations import ACTIVATIONS
from priorloop.models.base import Block, Model, Noise, Trace
from priorloop.randomness import Randomness


class MLP(Model):
    """It reads (members, features + 1, examples), whose last feature is the bias's 1."""

    def __init__(
        self,
        shape: Sequence[int],
        classes: int,
        hidden: Sequence[int],
        activation: str = "sigmoid",
        dropout: float = 0.0,
        init_scale: float | None = None,
        init_sd: float | None = None,
    ) -> None:
        """`dropout` acts on the inputs alone."""
        pairs = enumerate(itertools.pairwise([math.prod(shape), *hidden, classes]), 1)
        super().__init__([Block(f"layer{number}", (out, in_ + 1)) for number, (in_, out) in pairs], classes)
        self.activation = ACTIVATIONS[activation]
        self.dropout, self.init_scale, self.init_sd = dropout, init_scale, init_sd
        self.linearised = range(len(self.blocks))

    def initial_weights(self, randomness: Randomness) -> Tensor:
        """U(±init_scale/√fan_in), or N(0, init_sd²) cut at ±2 sd.

        The default scale is 1, and the activation's gain between hidden layers, so that deep networks learn.
        """
        signed = 2 * randomness.seek("weights").uniform(self.size) - 1
        if self.init_sd is not None:
            weights: Tensor = self.init_sd * 2**0.5 * torch.erfinv(signed * torch.erf(torch.tensor(2**0.5)))
            return weights
        weights = signed * (1 if self.init_scale is None else self.init_scale) / self.fan_in().sqrt()
        for layer in self.split(weights)[1:-1] if self.init_scale is None else ():
            layer.mul_(self.activation.gain)
        return weights

    def forward(self, weights: Tensor, inputs: Tensor) -> Trace:
        layers, layer_inputs = self.split(weights), [inputs]
        for layer in layers[:-1]:
            layer_inputs.append(self._activate(product(layer, layer_inputs[-1])))
        return _Pass(self, layers, layer_inputs, product(layers[-1], layer_inputs[-1])[:, :, None])

    def training_pass(self, weights: Tensor, inputs: Tensor, randomness: Randomness) -> Trace:
        if self.dropout:
            share = round(256 * (1 - self.dropout)) / 256
            kept = randomness.bernoulli(share, *inputs.mT.shape[1:]).mul_(1 / share)
            kept[:, :, -1].fill_(1)
            inputs = inputs * kept.mT
        return self.forward(weights, inputs)

    def noisy_pass(self, mean: Tensor, variance: Tensor, inputs: Tensor, noise: Noise, training: bool) -> Trace:
        """The first layer's two products serve all samples."""
        means, variances, examples = self.split(mean), self.split(variance), inputs.shape[-1]
        trace = _NoisyPass(self, means, [], inputs, variances, noise, [], [])
        for index, (layer_mean, layer_variance, epsilon) in enumerate(zip(means, variances, noise.units, strict=True)):
            if index:
                inputs = self._activate(trace.logits.flatten(2))
            squares = inputs * inputs
            by_sample = (*layer_mean.shape[:2], -1, examples)
            spread = product(layer_variance, squares).sqrt_().view(by_sample)
            trace.logits = torch.addcmul(product(layer_mean, inputs).view(by_sample), spread, epsilon)
            trace.inputs.append(inputs)
            trace.squares.append(squares)
            trace.spreads.append(spread)
        return trace

    def multiplications(self, samples: int | None = None) -> int:
        first = self.blocks[0].size
        return 2 * (first + samples * (self.size - first)) if samples else self.size

    def _activate(self, pre_activations: Tensor) -> Tensor:
        """Apply the activation, and append the row of ones that meets the next bias."""
        members, width, columns = pre_activations.shape
        outputs = pre_activations.new_empty(members, width + 1, columns)
        outputs[:, width].fill_(1)
        self.activation.apply(pre_activations, out=outputs[:, :width])
        return outputs


@dataclass
class _Pass(Trace):
    model: MLP
    layers: list[Tensor]
    inputs: list[Tensor]
    logits: Tensor

    def deltas(self, at_logits: Tensor) -> list[Tensor]:
        deltas = [at_logits.flatten(2)]
        for layer, inputs in zip(self.layers[:0:-1], self.inputs[:0:-1], strict=True):
            at_outputs = product(layer.mT, deltas[-1])
            deltas.append(self.model.activation.chain(at_outputs[:, :-1], inputs[:, :-1]))
        return deltas[::-1]

    def gradient(self, at_logits: Tensor) -> Tensor:
        gradient = at_logits.new_empty(len(at_logits), self.model.size)
        for delta, inputs, layer in zip(self.deltas(at_logits), self.inputs, self.model.split(gradient), strict=True):
            product(delta, inputs.mT, out=layer)
        return gradient[:, None]

    def push_forward(self, shifts: Sequence[Tensor]) -> Tensor:
        total = shifts[0]
        for layer, inputs, own in zip(self.layers[1:], self.inputs[1:], shifts[1:], strict=True):
            carried = self.model.activation.chain(total, inputs[:, :-1, None])
            total = own + product(layer[:, :, :-1], carried.flatten(2)).view_as(own)
        return total


@dataclass
class _NoisyPass(_Pass):
    variances: list[Tensor]
    noise: Noise
    squares: list[Tensor]
    spreads: list[Tensor]

    def gradient(self, at_logits: Tensor) -> Tensor:
        """With z = μ·a + s·ε, s = √(σ²·a²) and u = δ·ε/s: ∂μ = δ·aᵀ and 2·∂σ² = u·(a²)ᵀ."""
        gradient = at_logits.new_empty(len(at_logits), 2, self.model.size)
        at_means, at_variances = map(self.model.split, gradient.unbind(1))
        delta = at_logits
        for index in reversed(range(len(self.layers))):
            inputs, noisy = self.inputs[index], delta * self.noise.units[index]
            if index == 0 and self.noise.samples > 1:
                delta, noisy = delta.sum(2, keepdim=True), noisy.sum(2, keepdim=True)
            delta, noisy = delta.flatten(2), noisy.div_(self.spreads[index]).flatten(2)
            product(noisy, self.squares[index].mT, out=at_variances[index])
            product(delta, inputs.mT, out=at_means[index])
            if index:
                outputs = inputs[:, :-1]
                at_outputs = product(self.variances[index].mT[:, :-1], noisy).mul_(outputs)
                at_outputs.baddbmm_(self.layers[index].mT[:, :-1], delta)
                delta = self.model.activation.chain(at_outputs, outputs).view(len(delta), -1, *at_logits.shape[2:])
        return gradient
