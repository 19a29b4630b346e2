"""The Fisher information, under the model's own label distribution, summed over examples."""

from collections.abc import Iterable

import torch
from torch import Tensor

from priorloop.batch import Batch
from priorloop.networks import KroneckerNetwork, Network, Trace
from priorloop.networks.algebra import outer_sum, product
from priorloop.networks.likelihood import fisher_probe
from priorloop.randomness import Randomness


def probe(network: Network, trace: Trace, batch: Batch, randomness: Randomness) -> list[Tensor]:
    """For each layer, a random g per example, such that a·gᵀ has that example's Fisher as its covariance."""
    return network.deltas(trace, fisher_probe(trace.logits, batch, randomness))


def diagonal_fisher(network: Network, data: Iterable[Batch], randomness: Randomness) -> Tensor:
    """Σ of squared per-example gradients, which for a layer is g²·(a²)ᵀ whatever the batch size."""
    total = torch.zeros_like(network.mean)
    for batch in data:
        trace = network.forward(batch.inputs)
        pairs = zip(probe(network, trace, batch, randomness), trace.inputs, strict=True)
        total += network.flatten([product(g * g, (a * a).mT) for g, a in pairs])
    return total


def kronecker_sums(network: Network, batch: Batch, randomness: Randomness) -> list[tuple[Tensor, Tensor]]:
    """Each layer's Σ a·aᵀ and Σ g·gᵀ."""
    trace = network.forward(batch.inputs)
    pairs = zip(trace.inputs, probe(network, trace, batch, randomness), strict=True)
    return [(outer_sum(a), outer_sum(g)) for a, g in pairs]


def add_kronecker_factors(network: KroneckerNetwork, data: Iterable[Batch], randomness: Randomness) -> None:
    for batch in data:
        for factors, (inputs, outputs) in zip(network.factors, kronecker_sums(network, batch, randomness), strict=True):
            factors.inputs.add_(inputs)
            factors.outputs.add_(outputs)
        network.count.add_(batch.size)
