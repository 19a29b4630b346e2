"""A posterior holds a model and a distribution over its weights: all that prediction needs."""

from priorloop.posteriors.embedding import EmbeddingPosterior
from priorloop.posteriors.gaussian import GaussianPosterior
from priorloop.posteriors.kalman import KalmanPosterior
from priorloop.posteriors.kronecker import KroneckerPosterior
from priorloop.posteriors.linear import FeaturePosterior, LinearPosterior
from priorloop.posteriors.point import Posterior

__all__ = [
    "EmbeddingPosterior",
    "FeaturePosterior",
    "GaussianPosterior",
    "KalmanPosterior",
    "KroneckerPosterior",
    "LinearPosterior",
    "Posterior",
]
