"""The exact head behind a pretrained model, on synthetic embeddings."""

import pytest
import torch
from scipy.special import hyp0f1
from torch.distributions import MultivariateNormal
from torch.nn.functional import normalize, one_hot

from priorloop.batch import Batch
from priorloop.models import MLP
from priorloop.models.features import EmbeddingFeatures
from priorloop.posteriors import EmbeddingPosterior
from priorloop.randomness import Randomness
from priorloop.reporting.metrics import calibration_error

WIDTH, RANDOM, CLASSES = 24, 96, 6


def examples(count, spread=1.2, mislabelled=0.0, seed=1, world=0):
    centres = torch.randn(CLASSES, WIDTH, generator=torch.Generator().manual_seed(world))
    source = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % CLASSES
    inputs = 50**0.5 * normalize(centres[labels] + spread * torch.randn(count, WIDTH, generator=source))
    slips = torch.rand(count, generator=source) < mislabelled
    labels = torch.where(slips, torch.randint(CLASSES, (count,), generator=source), labels)
    columns = torch.cat([inputs, torch.ones(count, 1)], 1).T[None]
    return Batch(columns, one_hot(labels, CLASSES).T[None].float(), None, None, None)


def part(batch, chosen):
    return batch._replace(inputs=batch.inputs[:, :, chosen], targets=batch.targets[:, :, chosen])


def fitted(*tasks, precision="auto", **more):
    arguments = {"shape": [WIDTH], "features": "auto", "bandwidth": 1, "embedded": WIDTH, "prior_precision": precision}
    network = EmbeddingPosterior(MLP([RANDOM + WIDTH], CLASSES, [], init_scale=0), Randomness([0]), **arguments, **more)
    for task in tasks:
        network.add(task.inputs, task.targets)
        network.solve([task])
    return network


def test_the_features_give_the_even_and_linear_terms_of_the_gaussian_kernel():
    inputs = examples(5).inputs
    h = EmbeddingFeatures(WIDTH, 40_000 + WIDTH, 1, 0, Randomness([0]).seek(), WIDTH)(inputs)[0]
    cosines = inputs[0, :-1].T @ inputs[0, :-1] / 50
    # The mean of cos(w·u) over a sphere, for u = x ± x′. In many dimensions it is exp(−‖u‖²/2).
    even = sum(torch.tensor(hyp0f1(WIDTH / 2, -WIDTH / 2 * (1 + side * cosines.numpy()))).float() for side in (1, -1))
    torch.testing.assert_close(h.T @ h, 37 * even + 1.5 * cosines + 1, atol=0, rtol=0.01)


def test_left_out_scores_are_those_of_a_model_that_never_saw_the_example():
    data = examples(42)
    whole = fitted(data, precision=3)
    _, cosines = found = whole._left_out(whole.hidden(data.inputs), data.targets, torch.ones(()))
    for row in (0, 17):
        without = fitted(part(data, torch.arange(42) != row), precision=3)
        features = without.hidden(data.inputs[:, :, [row]])
        expected = whole._scores(without._regression(features)[:, :, None], without._cosines(features), None)[:, :, 0]
        torch.testing.assert_close(found[0][:, :, [row]], expected, atol=1e-3, rtol=0)
        torch.testing.assert_close(cosines[:, :, [row]], without._cosines(features))


@pytest.mark.parametrize(("spread", "mislabelled"), [(0.7, 0), (1.5, 0.5)])
def test_the_precision_is_half_of_that_with_the_most_evidence(spread, mislabelled):
    data = examples(240, spread, mislabelled)
    network = fitted(data)
    h, y = network.hidden(data.inputs)[0].double(), data.targets[0].double()

    def evidence(power):
        covariance = h[:RANDOM].T @ h[:RANDOM] / 2**power + h[RANDOM:].T @ h[RANDOM:] + torch.eye(240)
        noise = (y @ covariance.inverse() * y).mean()
        return MultivariateNormal(torch.zeros(240).double(), noise * covariance).log_prob(y).sum()

    assert network.choice[0, 0] == max(range(1, 13), key=evidence) - 1


def test_the_order_of_the_classes_changes_no_prediction():
    data, test = examples(300), examples(600, seed=2)
    by_class = [part(data, data.targets[0, label] == 1) for label in (4, 0, 2, 1, 5, 3)]
    first, second = (fitted(*tasks, precision=4).logits(test.inputs).argmax(1) for tasks in ([data], by_class))
    assert torch.equal(first, second)


@pytest.mark.parametrize(("spread", "mislabelled"), [(1.2, 0), (3, 0), (0.8, 0.2)])
def test_probabilities_are_calibrated_however_hard_the_classes_are(spread, mislabelled):
    network, test = fitted(examples(1000, spread, mislabelled)), examples(6000, spread, mislabelled, seed=2)
    probabilities = network.logits(test.inputs)[0, :, 0].exp()
    confidence, choice = probabilities.max(0)
    assert calibration_error(confidence, choice == test.targets[0].argmax(0)) < 0.035
    samples = network.sampler(Randomness([0]).seek())(test.inputs)[0].softmax(0)
    assert samples.std(1).max() > 0.01
    torch.testing.assert_close(samples.mean(1), probabilities, atol=2e-3, rtol=0)


def test_class_shapes_match_dense_covariances_with_and_without_an_example():
    data = examples(120)
    network = fitted(part(data, slice(50)), part(data, slice(50, None)), quadratic=0.02)
    features, labels = network.hidden(data.inputs), data.targets[0].argmax(0)
    x = features[0, RANDOM:-1].T.double()
    pooled = sum(x[labels == label].T.cov(correction=0) for label in range(CLASSES)) / CLASSES

    def score(row, others):
        scatter = (others - others.mean(0)).T @ (others - others.mean(0))
        covariance = scatter / 40 + pooled / 2 + (0.1 * pooled.diagonal().mean() + 1e-7) * torch.eye(WIDTH)
        distance = (row - others.mean(0)) @ torch.linalg.solve(covariance, row - others.mean(0))
        return -(WIDTH * distance.log() + covariance.logdet()).float() / 2

    own, left_out = x[labels == 0], network._shapes(features, data.targets)
    torch.testing.assert_close(network._shapes(features)[0, 0, 0], score(x[0], own))
    torch.testing.assert_close(left_out[0, 0, 0], score(x[0], own[1:]))
    torch.testing.assert_close(left_out[0, 0, 1], score(x[1], own))


def test_a_class_of_few_examples_is_found_more_often_than_by_the_regression_alone():
    data, test = examples(1200), examples(3000, seed=2)
    network = fitted(part(data, (data.targets[0, 0] == 0) | (torch.arange(1200) < 6 * CLASSES)))
    small = part(test, test.targets[0, 0] == 1).inputs
    plain = (network._regression(network.hidden(small)).argmax(1) == 0).float().mean()
    assert (network.logits(small).argmax(1) == 0).float().mean() > plain + 0.2


def test_copies_of_an_example_are_left_out_together():
    data = examples(200, spread=3)
    once, thrice = fitted(data), fitted(part(data, torch.arange(600) % 200))
    test = examples(4000, spread=3, seed=2)
    for network in (once, thrice):
        confidence, choice = network.logits(test.inputs)[0, :, 0].exp().max(0)
        assert calibration_error(confidence, choice == test.targets[0].argmax(0)) < 0.1
    torch.testing.assert_close(once.nearness.cumsum(1), thrice.nearness.cumsum(1), atol=1.01, rtol=0)
    assert not thrice.marks.numel()
    assert fitted(examples(18)).novelty(test.inputs) is None


def test_novelty_is_uniform_for_known_classes_and_high_for_others():
    network = fitted(examples(600, spread=0.6))
    known, unknown = (network.novelty(examples(3000, 0.6, seed=2, world=world).inputs)[0] for world in (0, 1))
    levels = torch.tensor([0.25, 0.5, 0.95])
    torch.testing.assert_close(known.quantile(levels), levels, atol=0.06, rtol=0)
    assert (unknown > 0.95).float().mean() > 0.95
