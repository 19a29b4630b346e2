import pytest
import torch
from support import part_of, random_batch

from priorloop import Classifier
from priorloop.methods import ConjugatePrior
from priorloop.models import MLP
from priorloop.models.features import FourierFeatures
from priorloop.posteriors import LinearPosterior
from priorloop.posteriors.precision import Precision
from priorloop.randomness import Randomness


def fitted(batches, features="fourier"):
    network = LinearPosterior(MLP([40], 3, [], init_scale=0), Randomness([0]), [8, 8], features, 1.0, 0.5)
    for batch in batches:
        ConjugatePrior(network).absorb(network, [batch], Randomness([0]))
        network.solve()
    return network


@pytest.mark.parametrize("features", ["fourier", "patches"])
def test_any_order_and_split_gives_the_exact_posterior(features):
    data = random_batch(64, 3, 200)
    by_class = [part_of(data, data.targets[0, label] == 1) for label in (2, 0, 1)]
    whole = fitted([data], features)
    h, y = whole.features(data.inputs)[0].double(), data.targets[0].double()
    exact = torch.linalg.solve(h @ h.T + 0.5 * torch.eye(41), h @ y.T).T.flatten().float()
    for network in (
        whole,
        fitted(by_class, features),
        fitted([part_of(data, slice(20)), part_of(data, slice(20, None))], features),
    ):
        torch.testing.assert_close(network.mean[0], exact, atol=2e-4, rtol=0)
        torch.testing.assert_close(
            *(each.sampler(Randomness([0]).seek())(data.inputs) for each in (network, whole)), atol=5e-3, rtol=0
        )


def test_fourier_features_approach_the_gaussian_kernel():
    inputs = random_batch(4, 2, 5).inputs
    h, x = FourierFeatures([4], 50_000, 1.5, Randomness([0]).seek())(inputs)[0], inputs[0, :-1].T
    torch.testing.assert_close(
        2 * h.T @ h / 50_000, (-torch.cdist(x, x).square() * 1.5**2 / 8).exp(), atol=0.02, rtol=0
    )


def test_a_factor_that_carries_a_few_examples_equals_the_dense_inverse():
    source = torch.Generator().manual_seed(0)
    old, new, right = (torch.randn(2, 12, count, generator=source).double() for count in (30, 5, 3))
    carried = Precision.of(old @ old.mT + torch.eye(12)).plus(new[:, :, :2]).plus(new[:, :, 2:])
    inverse = (old @ old.mT + new @ new.mT + torch.eye(12)).inverse()
    torch.testing.assert_close(carried.solve(right), inverse @ right)
    torch.testing.assert_close(carried.leverage(right.float()), (right * (inverse @ right)).sum(1).float())
    assert carried.plus(torch.zeros(2, 12, 200)) is None


def test_a_live_model_that_gains_classes_between_predictions_equals_one_fit():
    source = torch.Generator().manual_seed(0)
    x, y = torch.randn(400, 4, 4, generator=source).numpy(), (torch.arange(400) // 100).numpy()
    live = Classifier(hidden=50, prior_precision=1).partial_fit(x[:60], y[:60])
    for start in range(60, 400, 20):
        live.partial_fit(x[start : start + 20], y[start : start + 20]).predict(x[:1])
    whole = Classifier(hidden=50, prior_precision=1).partial_fit(x[:60], y[:60]).partial_fit(x[60:], y[60:])
    torch.testing.assert_close(live.predict_proba(x), whole.predict_proba(x), atol=1e-4, rtol=0)
