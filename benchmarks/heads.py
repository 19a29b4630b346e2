"""Other classifiers on frozen features, written from their papers' formulas.

Each takes training rows and yields (setting, scoring function) for every setting that is tried, or for the one given.
All but logistic regression keep only sums, so learning class by class gives the same result as all at once.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

WIDTH = 4000


def _sums(features, x, y):
    scatter, totals = 0, 0
    for rows in np.array_split(np.arange(len(x)), 1 + len(x) // 5000):
        h = features(x[rows])
        scatter, totals = scatter + (h.T @ h).astype(float), totals + h.T @ np.eye(y.max() + 1, dtype="f")[y[rows]]
    return scatter, totals.astype(float)


def _solve(matrix, share, right):
    """The ridge is a `share` of the mean diagonal."""
    return cho_solve(cho_factor(matrix + share * matrix.diagonal().mean() * np.eye(len(matrix))), right)


def class_means(x, y, seed, only=None):
    means = np.stack([x[y == label].mean(0) for label in range(y.max() + 1)])
    scorers = {"cosine": lambda z: z @ normalize(means).T, "distance": lambda z: z @ means.T - (means**2).sum(1) / 2}
    yield from ((name, scorers[name]) for name in ([only] if only else scorers))


def ranpac(x, y, seed, only=None):
    """Random ReLU features under ridge regression (McDonnell et al. 2023)."""
    directions = np.random.default_rng(seed).standard_normal((x.shape[1], WIDTH), "f")
    scatter, totals = _sums(lambda z: np.maximum(z @ directions, 0), x, y)
    for share in [only] if only else (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3):
        weights = _solve(scatter, share, totals)
        yield share, lambda z, weights=weights: np.maximum(z @ directions, 0) @ weights


def klda(x, y, seed, only=None):
    """Random Fourier features under linear discriminant analysis (Momeni et al. 2025)."""
    source, counts = np.random.default_rng(seed), np.bincount(y)
    directions = source.standard_normal((x.shape[1], WIDTH), "f") / np.float32(x.var(0).sum() ** 0.5)
    phases = source.uniform(0, 2 * np.pi, WIDTH).astype("f")
    for bandwidth in [only[0]] if only else (0.25, 0.5, 1):

        def features(z, bandwidth=bandwidth):
            return np.cos(bandwidth * z @ directions + phases)

        scatter, totals = _sums(features, x, y)
        means = totals / counts
        within = scatter - means @ totals.T
        for share in [only[1]] if only else (0.00003, 0.0003, 0.003, 0.03):
            weights = _solve(within, share, means)
            yield (bandwidth, share), lambda z, w=weights, m=means, f=features: f(z) @ w - (w * m).sum(0) / 2


def logistic(x, y, seed, only=None):
    for strength in [only] if only else (0.03, 0.1, 0.3, 1, 3, 10):
        yield strength, LogisticRegression(C=strength, max_iter=1000).fit(x, y).decision_function


HEADS = {"Class means": class_means, "RanPAC's head": ranpac, "KLDA's head": klda, "Logistic regression": logistic}
