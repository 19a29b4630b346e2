"""Fixed random hidden layers. Each maps (members, inputs + 1, examples) to (members, width + 1, examples).

The last row of each is the bias's 1.
"""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from priorloop.algebra import product
from priorloop.batch import TOTAL_VARIANCE
from priorloop.errors import PriorloopError
from priorloop.randomness import Randomness

USUAL_WIDTH = 2000


def waves_for(columns: int) -> int:
    """How many Fourier features a table's columns get."""
    return columns and min(max(64, 6 * columns), USUAL_WIDTH)


class FourierFeatures(nn.Module):
    """h = cos(x·W + b), whose inner products approach a Gaussian kernel (Rahimi and Recht 2007).

    W is N(0, bandwidth²/v), where v = min(inputs, 50) is the total variance of scaled inputs.
    """

    def __init__(self, shape: Sequence[int], width: int, bandwidth: float, randomness: Randomness) -> None:
        super().__init__()
        inputs = math.prod(shape)
        directions = randomness.normal(width, inputs) * bandwidth / math.sqrt(min(inputs, TOTAL_VARIANCE))
        projection = torch.cat([directions, 2 * math.pi * randomness.uniform(width, 1)], 2)
        self.projection = nn.Buffer(projection.expand(randomness.members, -1, -1).clone())
        self.input_axes = {"projection": 1}

    def forward(self, inputs: Tensor) -> Tensor:
        return _with_bias(product(self.projection, inputs).cos_())


class TableFeatures(nn.Module):
    """Fourier features, and then the inputs themselves, which follow a trend where cosines cannot.

    An input's random directions do not depend on how many come after it, since a table gains inputs as it goes.
    """

    FOURIER_ENERGY, LINEAR_ENERGY = 30.0, 40.0
    VARIANCE_A_COLUMN = 0.2

    def __init__(self, inputs: int, width: int, bandwidth: float, columns: int, randomness: Randomness) -> None:
        super().__init__()
        count, spread = width - inputs, math.sqrt(min(TOTAL_VARIANCE, self.VARIANCE_A_COLUMN * columns))
        phases = 2 * math.pi * randomness.uniform(count, 1)
        projection = torch.cat([randomness.normal(inputs + 1, count)[:, :-1].mT * (bandwidth / spread), phases], 2)
        self.projection = nn.Buffer(projection.contiguous())
        """Members with one seed share it."""
        self.input_axes = {"projection": 1}
        scales = [math.sqrt(2 * self.FOURIER_ENERGY / max(1, count))] * count + [
            math.sqrt(self.LINEAR_ENERGY) / spread
        ] * inputs
        self.scales = nn.Buffer(torch.tensor([*scales, 1])[:, None], persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        waves = product(self.projection, inputs).cos_()
        return torch.cat([waves, inputs.expand(waves.shape[0], -1, -1)], 1).mul_(self.scales)


class EmbeddingFeatures(TableFeatures):
    """For inputs that start with a pretrained model's `embedded` outputs, which lie about a sphere.

    There the Gaussian kernel is a series in x·x′. The inputs give its linear term exactly, so the cosines have no
    phase and spend themselves on the even terms, along orthogonal directions (Yu et al. 2016). A table's other
    columns have features of their own, whose precision is chosen apart, so that they cannot blur the text's.
    """

    FOURIER_ENERGY, LINEAR_ENERGY = 5.0, 1.5
    WAVE_ENERGY = 37

    def __init__(
        self, inputs: int, width: int, bandwidth: float, columns: int, randomness: Randomness, embedded: int
    ) -> None:
        count = width - inputs
        for_table, rest = min(waves_for(columns), count // 2), inputs - embedded
        super().__init__(rest, for_table + rest, bandwidth, max(1, columns), randomness)
        seeds = randomness.seeds[: len(self.projection)]  # members with one seed share their features
        directions = torch.stack([_orthogonal(seed, count - for_table, embedded) for seed in seeds])
        directions *= bandwidth * math.sqrt(embedded / TOTAL_VARIANCE)
        self.projection = nn.Buffer(torch.stack(list(map(torch.block_diag, directions, self.projection))))
        waves = torch.full((count - for_table, 1), math.sqrt(2 * self.WAVE_ENERGY / (count - for_table)))
        linear = torch.full((embedded, 1), math.sqrt(self.LINEAR_ENERGY / TOTAL_VARIANCE))
        scales = torch.cat([waves, self.scales[:for_table], linear, self.scales[for_table:]])
        self.scales = nn.Buffer(scales, persistent=False)
        parts = torch.tensor([count - for_table, for_table, embedded, rest, 1])
        self.of_columns = torch.tensor([False, True, False, True, False]).repeat_interleave(parts) & bool(columns)
        """Which features come from a table's other columns."""


@functools.lru_cache(4)
def _orthogonal(seed: int, count: int, width: int) -> Tensor:
    """Unit rows, in blocks that are each a rotation. Cached, since a live model is built again for each new class."""
    squares = Randomness([seed]).seek("features", "embedded").normal(math.ceil(count / width), width, width)
    rows: Tensor = torch.linalg.qr(squares[0]).Q.flatten(0, 1)[:count]
    return rows


class PatchFeatures(nn.Module):
    """h = √(mean of ReLU(filter ∗ x + b) over each cell of a 4 × 4 grid), with random 7 × 7 filters.

    Random filters with pooling follow Saxe et al. (2011). Filters have norm `bandwidth` and sum 0.
    """

    SIDE, GRID = 7, 4

    def __init__(self, shape: Sequence[int], width: int, bandwidth: float, randomness: Randomness) -> None:
        super().__init__()
        if len(shape) not in (2, 3) or min(shape[:2]) < self.SIDE:
            raise PriorloopError(f"features=patches needs images of at least {self.SIDE} pixels a side.")
        self.shape, self.width = (*shape[:2], math.prod(shape[2:])), width
        count = math.ceil(width / self.GRID**2)
        filters = randomness.normal(count, self.shape[2] * self.SIDE**2)
        filters = bandwidth * nn.functional.normalize(filters - filters.mean(2, keepdim=True), dim=2)
        filters = filters.unflatten(2, (-1, self.SIDE, self.SIDE))
        self.filters = nn.Buffer(filters.expand(randomness.members, *filters.shape[1:]).clone())
        self.biases = nn.Buffer((-0.3 * randomness.uniform(count)).expand(randomness.members, -1).clone())

    def forward(self, inputs: Tensor) -> Tensor:
        images = inputs.mT[:, :, :-1].unflatten(2, self.shape).contiguous().movedim(-1, 2)
        images = images.expand(len(self.filters), *images.shape[1:])
        members = zip(images, self.filters, self.biases, strict=True)
        return _with_bias(torch.stack([self._pool(*member) for member in members]))

    def _pool(self, images: Tensor, filters: Tensor, biases: Tensor) -> Tensor:
        responses = nn.functional.conv2d(images, filters, biases, stride=2, padding=1).relu_()
        return nn.functional.adaptive_avg_pool2d(responses, self.GRID).sqrt_().flatten(1)[:, : self.width].T


def _with_bias(features: Tensor) -> Tensor:
    return nn.functional.pad(features, (0, 0, 0, 1), value=1)


FEATURES = {"auto": FourierFeatures, "fourier": FourierFeatures, "patches": PatchFeatures}
