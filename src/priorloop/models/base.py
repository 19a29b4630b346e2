"""What every model offers, and the one layout of its tensors.

weights   (members, weights): the blocks, one after another
a block   (members, outputs, inputs), with its bias as the last column
a, g      (members, width, columns): a layer's inputs, with a row of ones for the bias, and the gradients at its
          outputs. There is a column for each example, or for each position of each example.
logits    (members, classes, samples, examples)
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from priorloop.errors import PriorloopError
from priorloop.randomness import Randomness


@dataclass(frozen=True)
class Block:
    """Weights that a method treats as one matrix."""

    name: str
    shape: tuple[int, int]
    kind: Literal["dense", "shared", "other"] = "dense"
    """A dense layer reads one vector an example, and a shared one several. Other weights have no (a, g)."""
    positions: int = 1
    layer: str = "Linear"
    """The type of its layer, for reports."""

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]


class Noise(NamedTuple):
    """What a pass through Gaussian weights draws on."""

    samples: int
    units: Sequence[Tensor]
    """For each dense block, (members, outputs, samples, examples or 1) standard normal values."""
    weights: Randomness
    """The source for blocks whose weights must be drawn themselves."""


class Trace(ABC):
    """One pass, and what can be asked of it."""

    logits: Tensor
    inputs: Sequence[Tensor]
    """Each layer's a. A training pass may leave it empty."""

    @abstractmethod
    def deltas(self, at_logits: Tensor) -> list[Tensor]:
        """Each layer's g, given the gradient at the logits."""

    @abstractmethod
    def gradient(self, at_logits: Tensor) -> Tensor:
        """(members, 1, weights). A noisy pass adds a second row: twice the gradient at the variances."""

    @abstractmethod
    def push_forward(self, shifts: Sequence[Tensor]) -> Tensor:
        """J·Δ: how the logits move when the outputs of `Model.linearised` do. Shifts are laid out as logits are."""


class Model(ABC):
    """Its `layers`, the blocks that have (a, g), come first and in the order in which they are used."""

    linearised: Sequence[int]
    """The layers whose effect on the logits `Trace.push_forward` can give."""
    widest_factor: float = math.inf
    """A Kronecker factor that would be wider is kept as its diagonal."""
    starts_at_prior = False
    """Whether first priors centre on the initial weights, which may be pretrained, and not on 0."""

    def __init__(self, blocks: Sequence[Block], classes: int) -> None:
        self.blocks, self.classes = blocks, classes
        self.layers = [block for block in blocks if block.kind != "other"]
        self._sizes = [block.size for block in blocks]
        self.size = sum(self._sizes)

    def split(self, weights: Tensor) -> list[Tensor]:
        """View (members, weights) as a matrix for each block."""
        pieces = weights.split_with_sizes(self._sizes, 1)
        return [piece.view(-1, *block.shape) for piece, block in zip(pieces, self.blocks, strict=True)]

    def join(self, matrices: Sequence[Tensor]) -> Tensor:
        if missing := self.blocks[len(matrices) :]:
            raise PriorloopError(f"this method knows only dense and convolutional layers. Freeze {missing[0].name}.")
        return torch.cat([matrix.flatten(1) for matrix in matrices], 1)

    def fan_in(self) -> Tensor:
        """For each weight, the number of inputs to its layer."""
        return torch.cat([torch.full((block.size,), max(1.0, block.shape[1] - 1)) for block in self.blocks])

    def noise(self, randomness: Randomness, samples: int, examples: int | None) -> Noise:
        """Noise for each of `examples`, or with None, noise that all examples share."""
        widths = [block.shape[0] for block in self.layers if block.kind == "dense"]
        units: Sequence[Tensor]
        if examples is None or not widths:
            units = [randomness.normal(width, samples, 1) for width in widths]
        else:
            values = randomness.noise(sum(widths) * samples, examples)
            units = values.view(-1, sum(widths), samples, examples).split_with_sizes(widths, 1)
        return Noise(samples, units, randomness)

    @abstractmethod
    def initial_weights(self, randomness: Randomness) -> Tensor: ...

    @abstractmethod
    def forward(self, weights: Tensor, inputs: Tensor) -> Trace:
        """A pass without dropout, which records each layer's a."""

    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        return self.forward(weights, inputs).logits

    @abstractmethod
    def training_pass(self, weights: Tensor, inputs: Tensor, randomness: Randomness) -> Trace: ...

    @abstractmethod
    def noisy_pass(self, mean: Tensor, variance: Tensor, inputs: Tensor, noise: Noise, training: bool) -> Trace:
        """A pass through independent Gaussian weights.

        In a dense layer each example has weight samples of its own, so its pre-activations are exactly
        N(μ·a, σ²·a²), and they are drawn directly (Kingma et al. 2015).
        """

    def multiplications(self, samples: int | None = None) -> int:
        """The work of a pass over one example, or of a noisy one with `samples`."""
        return sum(block.size * block.positions for block in self.blocks) * (samples or 1)

    def activations(self) -> int:
        """The floats that a pass holds for one example."""
        return sum(sum(block.shape) * block.positions for block in self.layers)

    def statistics(self) -> dict[str, Tensor]:
        """The model's own state besides its weights, such as BatchNorm's. It has no member axis."""
        return {}

    def hold_statistics(self, held: bool) -> bool:
        """Stop running statistics from following the data, or let them again. Returns whether any are now held."""
        return False

    def to(self, device: torch.device) -> None:  # noqa: B027
        """Move whatever the model holds besides the weights that it is given."""
