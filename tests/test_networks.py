import pytest
import torch
from scipy import stats
from support import nll_and_gradient, random_batch, reference_logits, rows_of
from torch.nn.functional import cross_entropy, linear, softplus

from priorloop.algebra import inverse, outer_sum, product
from priorloop.methods.curvature import fisher_probe
from priorloop.models import MLP
from priorloop.posteriors import GaussianPosterior, Posterior
from priorloop.randomness import Randomness

ACTIVATIONS = {
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "relu_tanh": lambda x: torch.where(torch.arange(x.shape[-1]) < x.shape[-1] / 2, x.relu(), x.tanh()),
}
SHAPES = pytest.mark.parametrize("hidden", [[], [7], [6, 5, 4]])


def gaussian(hidden, activation="sigmoid", samples=3):
    network = GaussianPosterior(MLP([5], 3, hidden, activation, init_scale=3), Randomness([0]), samples, 0.3)
    network.move(0.5 * Randomness([1]).seek().normal(*network.theta.shape[1:]))
    return network


@SHAPES
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_point_gradient_matches_autograd(hidden, activation):
    network, batch = Posterior(MLP([5], 3, hidden, activation, init_scale=3), Randomness([0])), random_batch(5, 3, 9)
    trace = network.forward(batch.inputs)
    loss, gradient = nll_and_gradient(network, trace, batch)

    weights, (inputs, labels) = network.mean[0].clone().requires_grad_(), rows_of(batch)
    expected = cross_entropy(reference_logits(network, weights, inputs, ACTIVATIONS[activation]), labels)
    torch.testing.assert_close(loss[0], expected)
    torch.testing.assert_close(gradient[0, 0], torch.autograd.grad(expected, weights)[0])


@SHAPES
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("samples", [1, 3])
def test_gaussian_gradient_matches_autograd(hidden, activation, samples):
    network, batch = gaussian(hidden, activation, samples), random_batch(5, 3, 9)
    trace = network.training_pass(batch.inputs, Randomness([0]).seek())
    loss, gradient = nll_and_gradient(network, trace, batch)

    theta, (values, labels) = network.theta.detach().clone().requires_grad_(), rows_of(batch)
    layers = zip(
        network.layers(theta[:, 0]), network.layers(softplus(theta[:, 1]) ** 2), trace.noise.units, strict=True
    )
    for index, ((mean,), (variance,), noise) in enumerate(layers):
        values = ACTIVATIONS[activation](values) if index else values
        spread = linear(values**2, variance[:, :-1], variance[:, -1]).sqrt()
        values = linear(values, mean[:, :-1], mean[:, -1]) + spread * noise[0].permute(1, 2, 0)
    expected = cross_entropy(values.flatten(0, 1), labels.repeat(samples))
    torch.testing.assert_close(loss[0], expected)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, theta)[0])


@pytest.mark.parametrize("width", [5, 256, 401])
def test_an_outer_sum_in_strips_is_the_whole_product(width):
    columns = torch.randn(2, width, 70, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(outer_sum(columns), torch.einsum("mik,mjk->mij", columns, columns))


def test_sampled_preactivations_are_distributed_as_literal_weight_samples():
    draws = 20_000
    network, batch = gaussian([6, 4], "tanh", samples=draws), random_batch(5, 3, 2)
    ours = network.training_pass(batch.inputs, Randomness([0]).seek()).logits[0].permute(1, 2, 0)
    noise = torch.randn(draws, network.mean.shape[1], generator=torch.Generator().manual_seed(0))
    literal = torch.vmap(lambda flat: reference_logits(network, flat, rows_of(batch)[0], torch.tanh))(
        network.mean + network.sigma * noise
    )
    for example in range(2):
        for direction in torch.tensor([[1.0, 0, 0], [0, 1, -1], [1, 1, 1]]):
            assert stats.ks_2samp(ours[:, example] @ direction, literal[:, example] @ direction).pvalue > 0.001
    # Each example has samples of its own.
    assert abs(torch.corrcoef(ours[:, :, 0].T)[0, 1]) < 0.03


def test_noise_is_standard_normal_and_dropout_is_unbiased():
    randomness = Randomness([3]).seek()
    assert stats.kstest(randomness.normal(100_001)[0], "norm").pvalue > 0.001
    network = Posterior(MLP([4], 2, [], dropout=0.1), randomness)
    dropped = network.training_pass(torch.ones(1, 5, 200_000), randomness).inputs[0][0]
    assert (dropped[-1] == 1).all()
    assert dropped[:-1].mean() == pytest.approx(1, abs=1e-3)
    assert (dropped[:-1] == 0).float().mean() == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("columns", [1, 250, 777])
def test_training_noise_is_normal_and_uncorrelated_along_both_axes(columns):
    noise = Randomness([3]).seek().noise(20_000, columns)[0]
    assert noise.shape == (20_000, columns)
    for column in (0, columns // 2, -1):
        assert stats.kstest(noise[:, column], "norm").pvalue > 0.001
    for values in (noise, noise.square()):
        assert (torch.corrcoef(values[:, :40].T) - torch.eye(min(40, columns))).abs().max() < 0.04
        assert torch.corrcoef(values.reshape(2, -1))[0, 1].abs() < 0.03


def test_sigma_is_softplus_over_its_whole_range():
    network = gaussian([])
    rho = torch.linspace(-40, 200, network.mean.shape[1])
    network.move(torch.stack([0 * rho, rho - network.theta[0, 1]]))
    rho = network.theta[:, 1].double()
    torch.testing.assert_close(network.sigma, softplus(rho).float(), atol=0, rtol=1e-6)
    torch.testing.assert_close(network.slope, rho.sigmoid().float(), atol=0, rtol=1e-6)


def test_truncated_normal_start():
    weights = Posterior(MLP([200], 100, [], init_sd=0.02), Randomness([0])).mean[0]
    assert stats.kstest(weights, stats.truncnorm(-2, 2, scale=0.02).cdf).pvalue > 0.001


@pytest.mark.parametrize("smoothing", [0.0, 0.3])
def test_fisher_probe_has_the_softmax_fisher_as_its_covariance(smoothing):
    logits = torch.tensor([1.0, -torch.inf, 0.5, 4])
    probes = fisher_probe(
        logits.view(1, 4, 1, 1).expand(1, 4, 1, 100_000),
        random_batch(1, 4, 1),
        Randomness([0]).seek(),
        torch.tensor([[smoothing]]),
    )
    p = (1 - smoothing) * logits.softmax(0) + smoothing * torch.tensor([1, 0, 1, 1]) / 3
    torch.testing.assert_close(probes[0, :, 0].cov(correction=0), p.diag() - p.outer(p), atol=2e-3, rtol=0)


@pytest.mark.parametrize("size", [4, 130])
@pytest.mark.parametrize(("lefts", "rights"), [(1, 1), (3, 1), (1, 3), (3, 3)])
def test_product_matches_matmul_for_any_layout(size, lefts, rights):
    torch.manual_seed(0)
    left, right = torch.randn(lefts, size, size + 1), torch.randn(rights, size + 1, size + 1)
    for a, b in [(left, right), (left, right.mT), (left[:, :, :-1].mT, right[:, :-1, 1:])]:
        torch.testing.assert_close(product(a, b), (a.double() @ b.double()).float(), atol=1e-4, rtol=1e-4)


def test_a_failed_inverse_spoils_only_its_own_member():
    matrices = torch.tensor([[[2.0, 1], [1, 2]], [[1, 3], [3, 1]], [[torch.nan, 0], [0, 1]]])
    inverses = inverse(matrices)
    torch.testing.assert_close(inverses[0], matrices[0].inverse())
    assert inverses[1:].isnan().all()
