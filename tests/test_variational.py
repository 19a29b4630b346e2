import pytest
import torch
from support import fit, flat, nll_and_gradient, number, random_batch, stack_of, step_on
from torch.distributions import Categorical, MixtureSameFamily, Normal, kl_divergence
from torch.nn.functional import softplus

from priorloop.methods import GaussianPrior, Learner, Metaplasticity, MixturePrior, Prior, ScaledDescent
from priorloop.models import MLP
from priorloop.posteriors import GaussianPosterior
from priorloop.randomness import Randomness

NO_RATE = torch.zeros(())


def drifted(kind=GaussianPrior, seed=0, recursion="task"):
    """A network that has moved away from the prior that absorbed it."""
    randomness = Randomness([seed])
    network = GaussianPosterior(MLP([4], 3, [5]), randomness, 2, 0.3)
    prior = kind(network, number(1), number(2.5), recursion)
    for absorb in (True, False):
        network.move(0.4 * randomness.normal(*network.theta.shape[1:]))
        if absorb:
            prior.absorb(network, [], randomness)
    return network, prior


def likelihood_gradient(network, batch):
    trace = network.training_pass(batch.inputs, Randomness([0]).seek())
    return nll_and_gradient(network, trace, batch)[1]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("recursion", "n"), [("task", 1000), ("minibatch", 8)])
def test_kl_and_its_gradient_match_torch_distributions(seed, recursion, n):
    network, prior = drifted(seed=seed, recursion=recursion)
    step = step_on(network, random_batch(4, 3, 8, task_size=1000))
    theta = network.theta.detach().clone().requires_grad_()
    posterior = Normal(theta[:, 0], softplus(theta[:, 1]))
    penalty = 2.5 / n * kl_divergence(posterior, Normal(prior.mean, prior.variance.sqrt())).sum()

    terms = prior.cost_terms(step)
    assert sum(terms.values()).item() == pytest.approx(8 * penalty.item(), rel=1e-4)
    assert terms["posterior_term"].item() == pytest.approx(-8 * 2.5 / n * posterior.entropy().sum().item(), rel=1e-4)
    torch.testing.assert_close(
        prior.regularise(torch.zeros_like(theta), NO_RATE, step), torch.autograd.grad(penalty, theta)[0]
    )


def test_mixture_gradient_and_cross_entropy_match_torch_distributions():
    network, prior = drifted(MixturePrior)
    step = step_on(network, random_batch(4, 3, 8, task_size=10))
    theta = network.theta.detach().clone().requires_grad_()
    posterior = Normal(theta[0, 0], softplus(theta[0, 1]))
    scales = torch.stack([prior.variance[0].sqrt(), torch.full_like(prior.mean[0], 10)], 1)
    mixture = MixtureSameFamily(Categorical(torch.tensor([0.8, 0.2])), Normal(prior.mean.T, scales))
    weights = posterior.mean + posterior.stddev * Randomness([0]).seek("test").noise(1, len(scales))[0, 0]
    penalty = 2.5 / 10 * (posterior.log_prob(weights) - mixture.log_prob(weights)).sum()

    torch.testing.assert_close(
        prior.regularise(torch.zeros_like(theta), NO_RATE, step), torch.autograd.grad(penalty, theta)[0]
    )
    torch.manual_seed(0)
    sampled = -mixture.log_prob(posterior.sample((20_000,))).mean(0).sum()
    assert prior.cross_entropy(network).sum().item() == pytest.approx(sampled.item(), rel=0.02)


@pytest.mark.parametrize("floor", [0, 0.3, 1])
def test_gradscale_update_by_hand(floor):
    network, prior = drifted()
    batch = random_batch(4, 3, 8, task_size=1000)
    theta = network.theta.detach().clone().requires_grad_()
    kl = kl_divergence(Normal(theta[:, 0], softplus(theta[:, 1])), Normal(prior.mean, prior.variance.sqrt())).sum()
    at_mean, at_rho = (likelihood_gradient(network, batch) + torch.autograd.grad(2.5 * kl / 1000, theta)[0])[0]
    mean, rho = theta[0].detach()

    update = ScaledDescent(network, number(2), number(1.5), number(0), number(floor))
    Learner(network, prior, update, Randomness([0]).seek()).step(batch)
    torch.testing.assert_close(network.theta[0, 0], mean - 2 * (floor + softplus(rho)) * at_mean)
    torch.testing.assert_close(network.theta[0, 1], rho - 1.5 * at_rho)


def test_a_stiff_prior_is_approached_without_overshoot():
    network, prior = drifted()
    prior.variance.fill_(1e-6)
    update = ScaledDescent(network, number(3), number(300), number(0), number(1))
    learner = Learner(network, prior, update, Randomness([0]).seek())
    for _ in range(40):
        learner.step(random_batch(4, 3, 8))
    torch.testing.assert_close(network.mean, prior.mean, atol=1e-4, rtol=0)
    torch.testing.assert_close(network.variance, prior.variance, atol=0, rtol=0.05)


def test_mesu_update_by_hand():
    network, _ = drifted()
    batch = random_batch(4, 3, 40)
    mean, sigma = network.mean.clone(), network.sigma.clone()
    summed = 40 * likelihood_gradient(network, batch)
    at_mean, at_sigma = (
        g.clamp(-1 / sigma, 1 / sigma) for g in (summed[:, 0], summed[:, 1] / network.theta[:, 1].sigmoid())
    )

    update = Metaplasticity(network, number(0.5), number(1.5), number(0.7), number(20))
    Learner(network, Prior(network), update, Randomness([0]).seek()).step(batch)
    memory = 20 * 0.7**2
    torch.testing.assert_close(network.mean, mean + 0.5 * (-(sigma**2) * at_mean - sigma**2 * mean / memory))
    torch.testing.assert_close(
        network.sigma, sigma + 0.75 * (-(sigma**2) * at_sigma + sigma * (0.7**2 - sigma**2) / memory)
    )


@pytest.mark.parametrize(("recursion", "period"), [("minibatch", 3), ("task", 9)])
def test_prior_is_fixed_and_then_equals_the_posterior(digits, recursion, period):
    run = stack_of([digits, "method=recursion", f"recursion={recursion}", "steps=3", "batch_size=200", "tasks=2"])
    learner, seen, step = run.learner, [], run.learner.step

    def watched(*arguments):
        prior, network = learner.prior, learner.network
        seen.append((torch.cat([prior.mean, prior.variance]), torch.cat([network.mean, network.variance])))
        return step(*arguments)

    learner.step = watched
    run.run(evaluate=False)
    assert len(seen) == 18
    for index, (prior, posterior) in enumerate(seen[1:], 1):
        assert torch.equal(prior, posterior) == (index % period == 0)
        assert torch.equal(prior, seen[index - 1][0]) == (index % period != 0)


def test_without_the_callback_the_prior_never_changes(digits):
    state = fit(digits, "recursion=none", "epochs=1").state_dict
    assert (flat(state, "prior.mean") == 0).all()
    assert (flat(state, "prior.variance") == 1).all()


def test_warm_start_trains_an_ordinary_network(digits):
    shared = [digits, "scenario=single", "epochs=1", "batch_size=300", "lr=1", "anneal=0"]
    warm = fit(*shared, "method=recursion", "steps=1", "sigma0=0.3").state_dict
    torch.testing.assert_close(flat(warm)[0], flat(fit(*shared, "method=plain").state_dict)[0])
    torch.testing.assert_close(flat(warm, "prior.variance"), torch.full_like(flat(warm, "prior.variance"), 0.09))
