import numpy as np
import pytest
import torch
from support import assert_same_state, fit, number, part_of, random_batch, reference_logits, rows_of, step_on

from priorloop.methods import KroneckerPrior, LimitedDescent, OnlineKroneckerPrior
from priorloop.methods.curvature import add_kronecker_factors
from priorloop.models import MLP
from priorloop.posteriors import KroneckerPosterior
from priorloop.randomness import Randomness


def network_of(hidden, classes=3):
    return KroneckerPosterior(MLP([4], classes, hidden, init_scale=3), Randomness([0]), 2.0)


def dense_precisions(network):
    return [torch.kron(network.output_factor(index)[0], each.inputs[0]) for index, each in enumerate(network.factors)]


def direction_of(prior, network, gradient):
    return prior.scale(prior.regularise(gradient.clone(), number(0), step_on(network, random_batch(4, 3, 1))), network)


def test_for_one_example_the_factors_give_the_exact_fisher():
    network, example = network_of([5]), random_batch(4, 3, 1)
    add_kronecker_factors(network, [part_of(example, [0] * 50_000)], Randomness([0]).seek())
    logits = lambda flat: reference_logits(network, flat, rows_of(example)[0][0])  # noqa: E731
    jacobian, p = torch.func.jacrev(logits)(network.mean[0]), logits(network.mean[0]).softmax(0)
    fisher = jacobian.T @ (p.diag() - p.outer(p)) @ jacobian
    for block, precision in zip([fisher[:25, :25], fisher[25:, 25:]], dense_precisions(network), strict=True):
        assert (precision / 50_000 - block).norm() < 0.02 * block.norm()


@pytest.mark.parametrize("hidden", [[], [5], [150]])
@pytest.mark.parametrize("task_size", [10, 400])
def test_direction_matches_dense_matrices(hidden, task_size):
    network, randomness = network_of(hidden), Randomness([0]).seek()
    prior = KroneckerPrior(network, number(3), number(2), number(0.01), lr=number(1e-3))
    prior.absorb(network, [random_batch(4, 3, 40)], randomness)
    offset, gradient = 0.1 * randomness.normal(2, *network.theta.shape[1:])[0, :, None]
    network.move(offset)
    prior.prepare(network, task_size)
    ours = direction_of(prior, network, gradient)

    layers = zip(
        *(network.layers(each[:, 0]) for each in (ours, gradient, offset)),
        network.factors,
        dense_precisions(network),
        strict=True,
    )
    for direction, at_weights, delta, factors, precision in layers:
        outputs, inputs = direction.shape[1:]
        total = (
            at_weights.flatten()
            + 3 * precision / task_size @ delta.flatten()
            + (0.01 + 1 / task_size) * delta.flatten()
        )
        metric = torch.kron(torch.eye(outputs), factors.inputs[0] / task_size / 2 + torch.eye(inputs))
        expected = min(1, 100 / (inputs - 1)) * torch.linalg.solve(metric, total)
        torch.testing.assert_close(direction.flatten(), expected, atol=2e-4, rtol=1e-3)


def test_the_running_pull_stays_the_penaltys_gradient():
    network, randomness = network_of([150]), Randomness([0]).seek()
    prior = KroneckerPrior(network, number(3), number(2), number(0), lr=number(0.1))
    prior.absorb(network, [random_batch(4, 3, 40)], randomness)
    prior.prepare(network, 20)
    for _ in range(300):
        network.move(prior.scale(0.01 * randomness.normal(*network.theta.shape[1:]), network))
    layers = zip(
        network.layers(prior.pull), network.layers(network.mean - prior.anchor), dense_precisions(network), strict=True
    )
    for pull, offset, precision in layers:
        torch.testing.assert_close(pull.flatten(), 3 / 20 * precision @ offset.flatten(), atol=1e-4, rtol=1e-3)


def test_recursion_over_a_10_90_split_is_the_exact_linear_gaussian_posterior():
    """With unit noise, G is I. The second task is fitted by descending on the prior's own direction."""
    network, data, randomness = network_of([], classes=2), random_batch(4, 2, 200), Randomness([0]).seek()
    x, y = data.inputs[0], randomness.normal(2, 200)[0] + data.inputs[0, :2]
    network.mean.copy_(torch.linalg.lstsq(x[:, :20].T, y[:, :20].T).solution.T.flatten())
    # The decay cancels the built-in 1/n, which leaves a flat first prior.
    prior = KroneckerPrior(network, number(1), number(1), number(-1 / 180), lr=number(0.3))
    prior.absorb(network, [part_of(data, slice(20))], randomness)
    network.factors[0].outputs.copy_(20 * torch.eye(2))
    prior.prepare(network, 180)
    for _ in range(200):
        gradient = (network.mean.view(2, 5) @ x[:, 20:] - y[:, 20:]) @ x[:, 20:].T / 180
        pulled = prior.regularise(gradient.view(1, 1, -1), number(0.3), step_on(network, data))
        network.move(prior.scale(-0.3 * pulled, network))
    prior.absorb(network, [part_of(data, slice(20, None))], randomness)

    torch.testing.assert_close(network.mean.view(2, 5), torch.linalg.solve(x @ x.T, x @ y.T).T, atol=1e-4, rtol=0)
    torch.testing.assert_close(network.factors[0].inputs[0], x @ x.T, atol=1e-3, rtol=0)


def test_predictive_matches_the_dense_linearised_posterior():
    network, example = network_of([5, 4]), random_batch(4, 3, 1, seed=1)
    example.inputs[:, :-1] *= 0.3
    add_kronecker_factors(network, [random_batch(4, 3, 300)], Randomness([0]).seek())
    precision = torch.block_diag(*dense_precisions(network))
    covariance = (precision + 2 * torch.eye(len(precision))).inverse()
    torch.testing.assert_close(network.standard_deviation()[0], covariance.diag().sqrt(), atol=1e-4, rtol=1e-3)

    jacobian = torch.func.jacrev(lambda flat: reference_logits(network, flat, rows_of(example)[0][0]))(network.mean[0])
    randomness = Randomness([0]).seek()
    samples = torch.cat([network.sampler(randomness)(example.inputs)[0, :, :, 0] for _ in range(400)], 1)
    expected = jacobian @ covariance @ jacobian.T  # the example is a familiar one, so nothing widens it
    assert (samples.cov() - expected).norm() < 0.06 * expected.norm()


def test_samples_widen_with_the_distance_from_the_data_up_to_25_times():
    """Without hidden layers, the plain Laplace spread is known exactly, so any excess is the widening."""
    network, randomness = network_of([]), Randomness([0]).seek()
    add_kronecker_factors(network, [random_batch(4, 3, 300)], randomness)
    inputs = torch.cat([torch.ones(1, 4, 1) * torch.tensor([0.1, 1, 1.7, 2, 50]), torch.ones(1, 1, 5)], 1)
    covariance = (dense_precisions(network)[0] + 2 * torch.eye(15)).inverse()[:5, :5]
    samples = torch.cat([network.sampler(randomness)(inputs)[0, 0] for _ in range(300)])
    widening = (samples.std(0) / (inputs[0] * (covariance @ inputs[0])).sum(0).sqrt()).tolist()
    assert [widening[0], widening[1], widening[4]] == pytest.approx([1, 1, 25], rel=0.05)
    assert 2 < widening[2] < widening[3] < 15


def test_online_direction_matches_dense_matrices():
    network, batch = network_of([], classes=2), random_batch(4, 2, 30)
    network.mean.zero_()  # p = ½ makes G's expectation plain
    prior, many = OnlineKroneckerPrior(network, number(5), number(0.3)), part_of(batch, list(range(30)) * 3000)
    prior.absorb(network, [many], Randomness([0]).seek())
    gradient = Randomness([1]).seek().normal(1, 10)
    ours = prior.regularise(gradient.clone(), number(1), step_on(network, batch))

    x = batch.inputs[0]
    inputs = 3001 * x @ x.T + 5 * x.square().sum(0).mean() * torch.eye(5)
    outputs = torch.tensor([[0.25, -0.25], [-0.25, 0.25]]) + (0.3 * 0.25 + 1e-3) * torch.eye(2)
    expected = torch.linalg.solve(torch.kron(outputs, inputs), 30 * gradient.flatten())
    assert (ours.flatten() - expected).norm() < 0.02 * expected.norm()


def test_the_step_limit_caps_the_kl_between_predictions():
    network, batch = network_of([5]), random_batch(4, 3, 20_000)
    update, step = LimitedDescent(network, number(100), number(1e-3), number(0)), step_on(network, batch)
    network.move(update.change(Randomness([1]).seek().normal(1, 43), update.rate(step), step))
    before, after = (
        logits[0, :, 0].log_softmax(0) for logits in (step.trace.logits, network.forward(batch.inputs).logits)
    )
    assert 2 * (before.exp() * (before - after)).sum(0).mean() == pytest.approx(1e-3, rel=0.05)


def test_kron_online_is_never_told_of_a_boundary(wine):
    """The same minibatches give the same model, whether they come as one task or as several."""
    wine[:60].query("label != 'barbera'").to_csv("a.csv", index=False)
    rest = wine[60:120].sort_values("label", ascending=False)  # so that the new class comes late
    for name, part in {"rest": rest, "x": rest[:20], "y": rest[20:]}.items():
        part.to_csv(f"{name}.csv", index=False)
    shared = ["data=files", "data.test=test.csv", "batch_size=20", "shuffle=false"]
    streams = ["data.train=[a.csv,rest.csv]", "data.train=[a.csv,x.csv,y.csv]"]
    assert_same_state(*(fit("method=kron_online", *shared, stream) for stream in streams))
    with pytest.raises(AssertionError):
        assert_same_state(*(fit("method=kron", "epochs=1", *shared, stream) for stream in streams))


@pytest.mark.parametrize("method", ["kron", "kron_online", "conjugate"])
def test_state_does_not_grow_with_tasks(digits, method):
    states = [
        fit(digits, f"method={method}", "hidden=20", f"tasks={tasks}", evaluate=False).state_dict for tasks in (1, 6)
    ]
    assert np.ptp([sum(tensor.numel() for tensor in state.values()) for state in states]) == 0
