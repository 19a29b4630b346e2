"""Random draws that depend only on a member's seed and on what they are for."""

import contextlib
import functools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

CPU = torch.device("cpu")
QUANTILES = 2**16
LONGEST_RUN = 256


class Randomness:
    """One random stream per member of a stack.

    A draw leads with the member axis, which has length 1 when every member has the same seed.
    `seek` reseeds from a key, so a resumed run needs no stored random state.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device = CPU) -> None:
        self.seeds = seeds
        self.members = len(seeds)
        self._key: tuple[str | int, ...] = ()
        self._spawned = 0
        self.device = device
        self.generators = {seed: torch.Generator(device) for seed in seeds}
        distinct = list(self.generators)
        self._owners = torch.tensor([distinct.index(seed) for seed in seeds], device=device)

    def seek(self, *key: str | int) -> "Randomness":
        self._key, self._spawned = key, 0
        for seed, generator in self.generators.items():
            generator.manual_seed(zlib.crc32(repr((seed, *key)).encode()))
        return self

    def fork(self, name: str) -> "Randomness":
        """A separate stream, whose draws leave this one where it is."""
        return Randomness(self.seeds, self.device).seek(*self._key, name)

    def spawn(self) -> "Randomness":
        """A fork that differs at each call."""
        self._spawned += 1
        return self.fork(f"spawn {self._spawned}")

    @contextlib.contextmanager
    def globally(self) -> Iterator[None]:
        """Seed torch's global generators, which dropout and users' code draw from, and put them back afterwards."""
        seed = self.spawn().generators[self.seeds[0]].initial_seed()
        generators = [torch.default_generator]
        generators += [torch.cuda.default_generators[self.device.index]] if self.device.type == "cuda" else []
        states = [generator.get_state() for generator in generators]
        try:
            for generator in generators:
                generator.manual_seed(seed)
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)

    def draw(self, sample: Callable[[torch.Generator], Tensor]) -> Tensor:
        draws = [sample(generator) for generator in self.generators.values()]
        return draws[0][None] if len(draws) == 1 else torch.stack(draws)[self._owners]

    def uniform(self, *shape: int) -> Tensor:
        return self.draw(lambda source: torch.rand(shape, generator=source, device=self.device))

    def permutation(self, length: int) -> Tensor:
        return self.draw(lambda source: torch.randperm(length, generator=source, device=self.device))

    def normal(self, *shape: int) -> Tensor:
        """Standard normal values, each one of 65,536 equally likely quantiles."""
        quantiles = _normal_quantiles(self.device)
        levels = self._bits(shape, torch.uint16).int()
        return quantiles.index_select(0, levels.flatten()).view(levels.shape)

    def noise(self, rows: int, columns: int) -> Tensor:
        """As `normal`, and much faster: each row is a run from a random place in the shuffled quantiles.

        A column's values are exactly independent. Along a row they are as unrelated as the shuffle made them.
        """
        runs = math.ceil(columns / LONGEST_RUN)
        starts = self.draw(
            lambda source: torch.randint(QUANTILES, (rows * runs,), generator=source, device=self.device)
        )
        values = _runs(math.ceil(columns / runs), self.device).index_select(0, starts.view(-1))
        return values.view(len(starts), rows, -1)[:, :, :columns]

    def bernoulli(self, probability: float, *shape: int) -> Tensor:
        """Ones with the given probability, rounded to a 256th, and zeros otherwise."""
        return self._bits(shape, torch.uint8).float().lt_(round(256 * probability))

    def _bits(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        count = torch.Size(shape).numel()

        def sample(source: torch.Generator) -> Tensor:
            words = torch.empty(count * dtype.itemsize // 8 + 1, dtype=torch.int64, device=self.device)
            return words.random_(-(2**63), None, generator=source)

        bits = self.draw(sample).view(dtype)
        return bits[:, :count].view(len(bits), *shape)


@functools.cache
def _normal_quantiles(device: torch.device) -> Tensor:
    levels = (torch.arange(QUANTILES, dtype=torch.float64) + 0.5) / QUANTILES
    quantiles: Tensor = torch.special.ndtri(levels)
    return quantiles.float().to(device)


@functools.cache
def _shuffled_quantiles(device: torch.device) -> Tensor:
    """The table's start is repeated at its end, so that a run can begin anywhere."""
    order = torch.randperm(QUANTILES, generator=torch.Generator().manual_seed(0))
    return _normal_quantiles(CPU)[torch.cat([order, order[:LONGEST_RUN]])].to(device)


@functools.cache
def _runs(length: int, device: torch.device) -> Tensor:
    return _shuffled_quantiles(device).unfold(0, length, 1)
