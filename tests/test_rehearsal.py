"""Class Gaussians against dense statistics, and the prior's strength against the exact evidence."""

import copy

import pytest
import torch
from support import assert_same_state, fit, flat, random_batch, settings, stack_of

import priorloop
from priorloop.batch import Preview
from priorloop.methods.class_gaussians import ClassGaussians
from priorloop.methods.rehearsal import GaussianRehearsal
from priorloop.models import MLP
from priorloop.posteriors import Posterior
from priorloop.randomness import Randomness


def correlated(count, width, seed=0):
    source = torch.Generator().manual_seed(seed)
    mixing = torch.randn(width, width, generator=source) * 0.6 ** torch.arange(width)[:, None]
    return torch.randn(count, width, generator=source) @ mixing + 3


def merged(pieces, components, rank):
    gaussians = ClassGaussians(1, components, rank)
    for piece in pieces:
        gaussians.add(piece[None], torch.zeros(1, len(piece), dtype=torch.int64), classes=1)
    return gaussians


def moments(gaussians):
    """The mean and covariance of the first class's mixture."""
    count, mean, directions, variance = (each[0, 0] for each in gaussians.buffers())
    shares = count / count.sum()
    offsets = mean - shares @ mean
    within = directions.mT @ directions + variance.diag_embed() + offsets[:, :, None] * offsets[:, None]
    return shares @ mean, (shares[:, None, None] * within).sum(0)


@pytest.mark.parametrize("components", [1, 4])
def test_summaries_of_several_files_merge_to_the_whole(components):
    rows = correlated(400, 6)
    mean, covariance = moments(merged(rows.split([1, 150, 2, 247]), components, rank=6))
    torch.testing.assert_close((mean, covariance), (rows.mean(0), rows.T.cov(correction=0)), atol=1e-4, rtol=1e-4)


def test_a_low_rank_keeps_the_top_directions_and_every_variance():
    rows = correlated(600, 30)
    gaussians, expected = merged(rows.split(200), 1, rank=4), rows.T.cov(correction=0)
    torch.testing.assert_close(moments(gaussians)[1].diag(), expected.diag(), atol=1e-4, rtol=1e-4)
    top = torch.linalg.eigvalsh(expected).flip(0)[:4]
    torch.testing.assert_close(gaussians.directions[0, 0, 0].square().sum(1), top, atol=0, rtol=0.02)


def test_draws_have_the_summarys_moments():
    gaussians = merged([correlated(300, 5)], 3, rank=2)
    draws, _ = gaussians.draw(torch.ones(1, 1), 500, 40, Randomness([0]).seek())
    torch.testing.assert_close((draws[0].mean(1), draws[0].cov()), moments(gaussians), atol=0.1, rtol=0.05)


@pytest.mark.parametrize(
    ("new", "stand_ins"),
    [([50, 45, 0], None), ([1, 0, 0], None), ([100, 0, 0], [0, 50, 0]), ([0, 0, 20], [100, 100, 0])],
)
def test_draws_top_a_task_up_to_the_mix_of_all_rows(new, stand_ins):
    network = Posterior(MLP([4], 3, []), Randomness([0]))
    rehearsal, old = GaussianRehearsal(network, 1, 2), random_batch(4, 3, 200)
    rehearsal.absorb(network, [old._replace(targets=torch.eye(3)[torch.arange(200) % 2].T[None])], None)
    rehearsal.preview(Preview(torch.tensor(new), 1, []))
    assert rehearsal.task_size(sum(new)) == sum(new) + sum(stand_ins or ())
    if stand_ins:
        labels = rehearsal.gaussians.draw(rehearsal._weights, 100, 1, Randomness([0]).seek())[1]
        assert labels[0].bincount(minlength=3).tolist() == [100 * each / sum(stand_ins) for each in stand_ins]


def test_where_every_class_is_present_kron_is_unchanged(digits):
    on, off = (fit(digits, "method=kron", "epochs=2", f"rehearsal={each}") for each in ("true", "false"))
    assert torch.equal(flat(on.state_dict), flat(off.state_dict))


@pytest.mark.parametrize("job", [["method=kron", "decay=auto", "epochs=4"], ["method=kron_online", "batch_size=40"]])
def test_draws_resume_bit_for_bit_and_keep_members_apart(digits, job):
    job, saved = [digits, *job, "scenario=split_class", "tasks=3", "hidden=12", "checkpoint_seconds=0"], []
    unbroken = fit(*job, save=lambda _, checkpoint: saved.append(copy.deepcopy(checkpoint)))
    for checkpoint in saved[3::3]:
        assert_same_state(stack_of(job, resumed=[checkpoint]).run()[0], unbroken)
    stacked = stack_of([*job, "seed=1"], job).run()[1]
    torch.testing.assert_close(flat(stacked.state_dict), flat(unbroken.state_dict), atol=2e-3, rtol=1e-3)
    assert not unbroken.state_dict.get("rehearsal.waiting", torch.empty(0)).numel()


def test_the_chosen_precision_is_the_peak_of_the_dense_laplace_evidence():
    """For a linear model on labels so noisy that nothing is tempered."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(2, (600, 12), generator=generator).double()
    y = (torch.rand(600, generator=generator) < ((x - 0.5) @ torch.linspace(-1, 1, 12).double()).sigmoid()).long()
    state = priorloop.train(x, y, hidden=[], min_steps=2000)._checkpoint.state_dict
    inputs, weights = torch.cat([x - x.mean(0), torch.ones(600, 1)], 1), torch.zeros(26, dtype=torch.float64)

    def log_evidence(precision):
        def cost(flat):
            fit = torch.nn.functional.cross_entropy(inputs @ flat.view(2, -1).T, y, reduction="sum")
            return fit + precision / 2 * flat.square().sum()

        for _ in range(4):
            hessian = torch.autograd.functional.hessian(cost, weights, vectorize=True)
            weights.sub_(torch.linalg.solve(hessian, torch.func.grad(cost)(weights)))
        return 13 * precision.log() - cost(weights) - hessian.logdet() / 2

    best = max(torch.logspace(0, 2, 30, dtype=torch.float64), key=log_evidence)
    assert float(state["prior.evidence.precision"]) == pytest.approx(float(best), rel=0.2)


@pytest.mark.parametrize(("columns", "seed"), [(1, 0), (4, 1)])
def test_a_model_of_two_rows_knows_them_and_learns_on(columns, seed):
    x = (torch.arange(3.0)[:, None] + 0.1 * torch.randn(3, columns, generator=torch.manual_seed(seed))).numpy()
    model = priorloop.train(x[:2], [0, 1], seed=seed)
    assert model.evaluate(x[:2], [0, 1]).nll < 0.6
    assert model.update(x[2:], [2]).evaluate(x, [0, 1, 2]).nll < 1


def test_a_model_of_permuted_tasks_gains_gaussians_where_classes_may_come():
    assert not (permuted := settings("method=kron").config)["rehearsal"]
    assert settings("scenario=split_class", inherited=permuted).config["rehearsal"]
    declined = settings("method=kron", "scenario=split_class", "rehearsal=false").config
    assert not settings("scenario=split_class", inherited=declined).config["rehearsal"]
