"""`KalmanPosterior` for one row, in NumPy. At this size, a torch operation's overhead is several times its work."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dger

from priorloop.models.features import TableFeatures
from priorloop.posteriors.kalman import KalmanPosterior
from priorloop.posteriors.linear import GUMBEL_SD
from priorloop.posteriors.memories import FADE, SHARPNESS

Vector = NDArray[np.float64]


class RowFilter:
    """It works on views of one job's tensors, so the posterior itself stays up to date."""

    def __init__(self, network: KalmanPosterior, layer: TableFeatures) -> None:
        self._projection, self._scales = layer.projection[0].numpy(), layer.scales[:, 0].numpy()
        self._covariance, self._weights = network.covariance.numpy(), network.layers(network.mean)[0].numpy()
        self._variances = self._covariance.reshape(network.members, -1)[:, :: len(self._scales) + 1]
        memories = network.memories
        self._rates = None if memories is None else memories.rates[:, 0].numpy()
        sums = (memories.loss, memories.examples) if memories else (network.residual, network.count)
        self._loss, self._count = (each.numpy().reshape(-1) for each in sums)

    def features(self, inputs: NDArray[np.float32]) -> Vector:
        features = np.concatenate([np.cos(self._projection @ inputs), inputs])
        features *= self._scales
        return features.astype(np.float64)

    def scores(self, features: Vector) -> Vector:
        """Up to a positive factor, which is the sum of `_shares`."""
        scores: Vector = self._shares() @ (self._weights @ features)
        return scores

    def logits(self, features: Vector) -> Vector:
        leverage = max(0, self._covariance[0] @ features @ features)
        noise = self._loss.min() / (self._count[0] * self._weights.shape[1])
        return self.scores(features) * float(GUMBEL_SD / math.sqrt(noise * (1 + leverage)) / self._shares().sum())

    def add(self, features: Vector, label: int) -> None:
        errors, cross = self._weights @ features, self._covariance @ features
        errors[:, label] -= 1
        squares = (errors * errors).sum(1)
        if self._rates is not None:
            cross += self._rates * features
            self._variances += self._rates
        precision = 1 / (cross @ features + 1)
        for covariance, weights, own, error, share in zip(
            self._covariance, self._weights, cross, errors, precision.tolist(), strict=True
        ):
            dger(-share, own, own, 1, 1, covariance.T, overwrite_a=True)
            dger(-share, own, error, 1, 1, weights.T, overwrite_a=True)
        if self._rates is None:
            squares *= precision
        else:
            self._loss *= FADE
            self._count *= FADE
        self._loss += squares
        self._count += 1

    def _shares(self) -> Vector:
        losses = self._loss.tolist()
        least = max(min(losses), 1e-100)
        return np.array([math.exp(SHARPNESS * (1 - loss / least)) for loss in losses])
