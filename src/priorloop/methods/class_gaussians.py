"""A few Gaussians for each class, over the encoded inputs. They merge exactly in count, mean and variance."""

import math

import torch
from torch import Tensor, nn

from priorloop.randomness import Randomness

ROWS_PER_COMPONENT = 40
"""A class gets a further Gaussian only where there are this many rows for each."""
SMALLEST_COMPONENT = 8
"""Fewer rows join their neighbours, so that no mean is little more than one example."""


class ClassGaussians(nn.Module):
    """Each has a count, a mean, `rank` leading directions, and each input's remaining variance.

    Buffers are (members, classes, components, ...). They start empty, and grow with the classes and the inputs.
    """

    def __init__(self, members: int, components: int, rank: int) -> None:
        super().__init__()
        self.members, self.components, self.rank = members, components, rank
        self.count, self.mean, self.directions, self.variance = (nn.Buffer(torch.empty(0)) for _ in range(4))

    def make_room(self, classes: int, width: int) -> None:
        """A new input was 0 in every example so far, so zeros describe it exactly."""
        lead = (self.members, classes, self.count.shape[2] if self.count.numel() else self.components)
        rank = max(min(self.rank, width), self.directions.shape[3] if self.directions.numel() else 1)
        shapes = {"count": lead, "mean": (*lead, width), "directions": (*lead, rank, width), "variance": (*lead, width)}
        for name, shape in shapes.items():
            if (old := self.get_buffer(name)).shape != shape:
                setattr(self, name, grown := old.new_zeros(shape))
                if old.numel():
                    grown[tuple(map(slice, old.shape))] = old

    def add(self, rows: Tensor, labels: Tensor, classes: int, weight: float = 1) -> None:
        """Merge (members or 1, examples, width) rows, each of which stands for `weight` examples."""
        self.make_room(classes, rows.shape[2])
        shared = len(rows) == len(labels) == 1 and self._members_agree()
        for member in range(1 if shared else self.members):
            own = labels[member % len(labels)]
            for label in own.unique().tolist():
                examples = rows[member % len(rows)][own == label]
                nearest = _assign(examples, self.mean[member, label], self.count[member, label] / weight)
                for component in nearest.unique().tolist():
                    self._merge((member, label, component), examples[nearest == component], weight)
        for buffer in self.buffers() if shared else ():
            buffer[1:] = buffer[0]

    def draw(self, weights: Tensor, groups: int, size: int, randomness: Randomness) -> tuple[Tensor, Tensor]:
        """(members, width, groups·size) draws and their labels, for classes in proportion to `weights`.

        A group shares one Gaussian, and groups are spaced evenly along the weights, which keeps the mix steady.
        """
        shares = self.count * (weights / self.count.sum(2).clamp(min=1e-9))[:, :, None]
        edges = shares.flatten(1).cumsum(1)
        places = (torch.arange(groups, device=edges.device) + randomness.uniform(1)) / groups * edges[:, -1:]
        chosen = torch.searchsorted(edges, places, right=True).clamp_(max=edges.shape[1] - 1)
        member = torch.arange(self.members, device=edges.device)[:, None]
        mean, directions, variance = (each.flatten(1, 2)[member, chosen] for each in list(self.buffers())[1:])
        rank, width = directions.shape[2:]
        noise = randomness.noise(groups * size, rank + width).unflatten(1, (groups, size))
        draws = (noise[..., :rank] @ directions).add_(mean[:, :, None])
        draws.addcmul_(noise[..., rank:], variance.sqrt_()[:, :, None])
        return draws.flatten(1, 2).mT, (chosen // shares.shape[2]).repeat_interleave(size, 1)

    def _members_agree(self) -> bool:
        return bool((self.mean == self.mean[:1]).all())

    def _merge(self, place: tuple[int, int, int], rows: Tensor, weight: float) -> None:
        count, mean, directions, variance = (buffer[place] for buffer in self.buffers())
        added, centre = len(rows) * weight, rows.mean(0)
        old, new = float(count) / (float(count) + added), added / (float(count) + added)
        # The merged covariance is spreadᵀ·spread, and the old remainder on its diagonal.
        between = (centre - mean)[None] * math.sqrt(old * new)
        spread = torch.cat([directions * math.sqrt(old), between, (rows - centre) * math.sqrt(new / len(rows))])
        directions.copy_(_leading_directions(spread, len(directions)))
        variance.mul_(old).add_(spread.square().sum(0) - directions.square().sum(0)).clamp_(min=0)
        mean.lerp_(centre, new)
        count.add_(added)


def _leading_directions(spread: Tensor, rank: int) -> Tensor:
    """The `rank` rows D for which Dᵀ·D is nearest to spreadᵀ·spread, by subspace iteration (Halko et al. 2011)."""
    if len(spread) > (size := 2 * rank + 8):
        sketch = spread[torch.linspace(0, len(spread) - 1, size).long()]
        for _ in range(2):
            sketch = torch.linalg.qr(spread @ sketch.T).Q.T @ spread
        spread = sketch
    vectors: Tensor = torch.linalg.eigh((spread @ spread.T).double()).eigenvectors
    return vectors[:, -rank:].flip(1).T.to(spread.dtype) @ spread


def _assign(rows: Tensor, means: Tensor, counts: Tensor) -> Tensor:
    """Each row's component, by k-means in which earlier rows keep theirs. Free components start at spaced rows."""
    used = counts > 0
    room = min(len(counts), max(1, int(counts.sum() + len(rows)) // ROWS_PER_COMPONENT)) - int(used.sum())
    opened = (~used).nonzero().flatten()[: max(0, min(room, math.ceil(len(rows) / ROWS_PER_COMPONENT)))]
    centres, open_now = means.clone(), used.index_fill(0, opened, True)
    centres[opened] = rows[torch.linspace(0, len(rows) - 1, len(opened)).long()]

    def nearest() -> Tensor:
        return (centres.square().sum(1) - 2 * rows @ centres.T).masked_fill_(~open_now, math.inf).argmin(1)

    for _ in range(6 if len(opened) and open_now.sum() > 1 else 0):
        members = nn.functional.one_hot(nearest(), len(counts)).T.to(rows.dtype)
        sizes = counts + members.sum(1)
        centres = (means * counts[:, None] + members @ rows) / sizes.clamp(min=1e-9)[:, None]
        open_now &= used | (sizes >= min(SMALLEST_COMPONENT, sizes.max().item()))
    return nearest()
