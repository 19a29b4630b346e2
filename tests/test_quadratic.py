import pytest
import torch
from support import fit, flat, number, part_of, random_batch, reference_logits, rows_of, step_on

from priorloop.methods import Adam, ElasticPrior, Momentum, OnlineElasticPrior, SynapticPrior, WeightDecay
from priorloop.methods.curvature import diagonal_fisher
from priorloop.models import MLP
from priorloop.posteriors import Posterior
from priorloop.randomness import Randomness


def network_of(classes=3):
    return Posterior(MLP([4], classes, [5], init_scale=4), Randomness([0]))


def fisher_by_loop(network, batch):
    weights, total = network.mean[0].clone().requires_grad_(), 0
    for example in rows_of(batch)[0]:
        for log_probability in reference_logits(network, weights, example).log_softmax(0):
            total += (
                log_probability.exp().item() * torch.autograd.grad(log_probability, weights, retain_graph=True)[0] ** 2
            )
    return total


def pull(prior, network, task_size):
    prior.prepare(network, task_size)
    return prior.regularise(torch.zeros_like(network.theta), torch.zeros(()), step_on(network, random_batch(4, 3, 1)))[
        0, 0
    ]


@pytest.mark.parametrize("batch_size", [1, 7, 30])
def test_fisher_matches_a_per_example_loop_at_any_batch_size(batch_size):
    network, data, repeats = network_of(), random_batch(4, 3, 30), 20 * batch_size + 100
    batches = [part_of(data, slice(start, start + batch_size)) for start in range(0, 30, batch_size)]
    estimate = diagonal_fisher(network, batches * repeats, Randomness([0]).seek())[0] / repeats
    torch.testing.assert_close(estimate, fisher_by_loop(network, data), rtol=0.12, atol=0)


def test_ewc_equals_a_penalty_for_each_task_and_online_ewc_one_decayed_sum():
    network, randomness = network_of(), Randomness([0])
    separate, online = ElasticPrior(network, number(3)), OnlineElasticPrior(network, number(3), number(0.5))
    tasks = []
    for seed, size in enumerate([10, 40, 20]):
        data = [random_batch(4, 3, size, seed=seed)]
        tasks.append((diagonal_fisher(network, data, randomness.seek())[0], network.mean[0].clone()))
        for prior in (separate, online):
            prior.absorb(network, data, randomness.seek())
        network.move(0.3 * randomness.normal(*network.theta.shape[1:]))
    weights = network.mean[0]
    torch.testing.assert_close(pull(separate, network, 50), sum(3 / 50 * f * (weights - anchor) for f, anchor in tasks))
    decayed = tasks[0][0] / 4 + tasks[1][0] / 2 + tasks[2][0]
    torch.testing.assert_close(pull(online, network, 50), 3 / 50 * decayed * (weights - tasks[2][1]))


def test_weight_decay_pulls_towards_zero():
    network = network_of()
    torch.testing.assert_close(pull(WeightDecay(network, number(0.1)), network, 10), 0.1 * network.mean[0])


def test_synaptic_importance_is_the_path_integral():
    network = network_of()
    prior = SynapticPrior(network, number(0.5), number(0.1))
    for gradient, change in [(-2, 0.1), (-1, 0.2)]:
        prior.track(torch.full_like(network.theta, gradient), torch.full_like(network.theta, change))
        network.move(torch.tensor(change))
    prior.absorb(network, [random_batch(4, 3, 10)], Randomness([0]))
    network.move(torch.tensor(1.0))
    torch.testing.assert_close(
        pull(prior, network, 10), torch.full_like(network.mean[0], 2 * 0.5 * 0.4 / (0.3**2 + 0.1))
    )


@pytest.mark.parametrize("method", ["ewc", "ewc retention=0.9", "si"])
def test_strength_zero_is_plain(digits, method):
    plain, penalised = fit(digits, "method=plain"), fit(digits, *f"method={method}".split(), "lambda=0")
    assert torch.equal(flat(plain.state_dict), flat(penalised.state_dict))


@pytest.mark.parametrize(
    ("rule", "reference", "options"), [(Adam, torch.optim.Adam, {}), (Momentum, torch.optim.SGD, {"momentum": 0.9})]
)
def test_update_rules_match_torch_optim(rule, reference, options):
    network, randomness = network_of(), Randomness([0]).seek()
    update, weights = rule(network, number(0.01), number(0)), network.theta.detach().clone()
    optimiser, step = reference([weights], lr=0.01, **options), step_on(network, random_batch(4, 3, 2))
    for _ in range(20):
        weights.grad = randomness.normal(*weights.shape[1:])
        network.move(update.change(weights.grad.clone(), update.rate(step), step))
        optimiser.step()
    torch.testing.assert_close(network.theta.detach(), weights)
