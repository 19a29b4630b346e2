"""Random draws that depend only on a member's seed and on what they are for."""

import functools
import zlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

CPU = torch.device("cpu")


class Randomness:
    """One random stream per member of a stack.

    A draw leads with the member axis, which has length 1 when every member has the same seed.
    `seek` reseeds from a key, so a resumed run needs no stored random state.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device = CPU) -> None:
        self.seeds = seeds
        self.members = len(seeds)
        self._key: tuple[str | int, ...] = ()
        self.device = device
        self.generators = {seed: torch.Generator(device) for seed in seeds}
        distinct = list(self.generators)
        self._owners = torch.tensor([distinct.index(seed) for seed in seeds], device=device)

    def seek(self, *key: str | int) -> "Randomness":
        self._key = key
        for seed, generator in self.generators.items():
            generator.manual_seed(zlib.crc32(repr((seed, *key)).encode()))
        return self

    def fork(self, name: str) -> "Randomness":
        """A separate stream, whose draws leave this one where it is."""
        return Randomness(self.seeds, self.device).seek(*self._key, name)

    def draw(self, sample: Callable[[torch.Generator], Tensor]) -> Tensor:
        draws = [sample(generator) for generator in self.generators.values()]
        return draws[0][None] if len(draws) == 1 else torch.stack(draws)[self._owners]

    def uniform(self, *shape: int) -> Tensor:
        return self.draw(lambda source: torch.rand(shape, generator=source, device=self.device))

    def permutation(self, length: int) -> Tensor:
        return self.draw(lambda source: torch.randperm(length, generator=source, device=self.device))

    def normal(self, *shape: int) -> Tensor:
        """Standard normal noise, as one of 65,536 equally likely quantiles.

        On a CPU the look-up takes half the time of `torch.randn`.
        """
        quantiles = _normal_quantiles(self.device)
        levels = self._bits(shape, torch.uint16).int()
        return quantiles.index_select(0, levels.flatten()).view(levels.shape)

    def bernoulli(self, probability: float, *shape: int) -> Tensor:
        """Ones with the given probability, rounded to a 256th, and zeros otherwise."""
        return self._bits(shape, torch.uint8).float().lt_(round(256 * probability))

    def _bits(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        count = torch.Size(shape).numel()

        def sample(source: torch.Generator) -> Tensor:
            words = torch.empty(count * dtype.itemsize // 8 + 1, dtype=torch.int64, device=self.device)
            return words.random_(-(2**63), None, generator=source)

        return self.draw(sample).view(dtype)[:, :count].view(-1, *shape)


@functools.cache
def _normal_quantiles(device: torch.device) -> Tensor:
    levels = (torch.arange(2**16, dtype=torch.float64) + 0.5) / 2**16
    quantiles: Tensor = torch.special.ndtri(levels)
    return quantiles.float().to(device)
