"""Networks hold a posterior over their weights: all that prediction needs."""

from collections.abc import Sequence
from typing import Any

from priorloop.networks.conjugate import ConjugateNetwork
from priorloop.networks.gaussian import GaussianNetwork
from priorloop.networks.kronecker import KroneckerNetwork
from priorloop.networks.point import Network, Trace
from priorloop.randomness import Randomness

NETWORKS: dict[str, type[Network]] = {
    "point": Network,
    "gaussian": GaussianNetwork,
    "kronecker": KroneckerNetwork,
    "conjugate": ConjugateNetwork,
}
"""The kinds that a recipe or checkpoint can name. A checkpoint never names anything to import."""

__all__ = ["NETWORKS", "ConjugateNetwork", "GaussianNetwork", "KroneckerNetwork", "Network", "Trace", "build_network"]


def build_network(spec: dict[str, Any], shape: Sequence[int], classes: int, randomness: Randomness) -> Network:
    """`spec` holds the network's `kind` and its arguments."""
    arguments = {name: value for name, value in spec.items() if name != "kind"}
    return NETWORKS[spec["kind"]](shape=shape, classes=classes, randomness=randomness, **arguments)
