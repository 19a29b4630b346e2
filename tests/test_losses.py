"""Losses written forwards, GPM's projection, and the DER++ example."""

import copy
import os

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from support import ROOT, assert_same_state, number, random_batch, reference_logits, results, rows_of, spawn, step_on
from torch.nn.functional import cross_entropy

import priorloop
from priorloop.batch import SHUT_OUT
from priorloop.experiment.build import load_dataset
from priorloop.experiment.fit import Fit
from priorloop.methods import Distillation, Likelihood, Loss, ProjectionPrior
from priorloop.models import MLP
from priorloop.posteriors import GaussianPosterior, Posterior
from priorloop.randomness import Randomness
from priorloop.settings.keywords import resolve_keywords

DARK_REPLAY = ROOT / "examples" / "dark_replay"


def test_the_likelihoods_written_out_gradient_is_autograds():
    network = GaussianPosterior(MLP([4], 3, [5]), Randomness([0]), 3, 0.3)
    batch = random_batch(4, 3, 9)._replace(mask=torch.tensor([0.0, -2, 0]).view(1, 3, 1))
    step, loss = step_on(network, batch), Likelihood(network)
    step.trace = network.training_pass(batch.inputs, step.randomness)
    torch.testing.assert_close(loss.value_and_gradient(step), Loss.value_and_gradient(loss, step))


def test_distillation_matches_autograd_head_by_head():
    network, batch = Posterior(MLP([4], 6, [5], init_scale=4), Randomness([0])), random_batch(4, 6, 9)
    loss = Distillation(network, number(0.7), number(2))
    for head in (0, 1):
        loss.absorb(network, [batch._replace(mask=((torch.arange(6) // 2 != head) * SHUT_OUT).view(1, 6, 1))], None)
    teacher = network.mean[0].clone()
    network.move(Randomness([1]).seek().normal(*network.theta.shape[1:]))
    loss.prepare(network, 9)
    value, gradient = loss.value_and_gradient(step_on(network, batch))

    weights, (x, y) = network.mean[0].clone().requires_grad_(), rows_of(batch)
    new, old = (reference_logits(network, each, x) for each in (weights, teacher))
    distilled = sum(cross_entropy(new[:, head] / 2, (old[:, head] / 2).softmax(1)) for head in ([0, 1], [2, 3]))
    expected = cross_entropy(new, y) + 0.7 * 4 * distilled
    torch.testing.assert_close((value[0], gradient[0, 0]), (expected, torch.autograd.grad(expected, weights)[0]))


def test_gpm_keeps_the_fewest_singular_directions_that_reach_its_threshold():
    network = Posterior(MLP([8], 3, []), Randomness([0]))
    prior, basis = ProjectionPrior(network, number(0.9)), np.zeros((9, 0))
    for seed, scales in enumerate([0.5 ** torch.arange(9.0), 0.6 ** torch.arange(9.0).flip(0)]):
        batch = random_batch(8, 3, 50, seed=seed)
        prior.absorb(network, [batch := batch._replace(inputs=batch.inputs * scales[:, None])], Randomness([0]))
        a = batch.inputs[0].double().numpy()
        directions = iter(np.linalg.svd(a - basis @ basis.T @ a)[0].T)
        while np.square(basis.T @ a).sum() < 0.9 * np.square(a).sum():
            basis = np.c_[basis, next(directions)]
    assert 2 < basis.shape[1] < 8
    change = Randomness([0]).seek().normal(1, 27)
    expected = change.view(3, 9).numpy() @ (np.eye(9) - basis @ basis.T)
    np.testing.assert_allclose(prior.scale(change, network).view(3, 9), expected, atol=1e-4)


def test_an_outside_loss_is_swept_over_its_size(digits):
    job = ["method=der", digits, "scenario=split_class", "batch_size=20", "logger=none", "-m", "size=1,30", "seed=0,1"]
    job += ["hydra.sweep.dir=sweep", "hydra.launcher.workers=1"]
    run = spawn("train", "--config-dir", DARK_REPLAY, *job, env=os.environ | {"PYTHONPATH": str(DARK_REPLAY)})
    assert run.returncode == 0, run.stderr
    few, many = results("sweep/0"), results("sweep/2")
    assert few["stack_size"] == many["stack_size"] == 2
    assert many["average_accuracy"] > few["average_accuracy"] + 0.1
    assert torch.load("sweep/2/model.ckpt")["state_dict"]["loss.inputs"].shape == (65, 150)


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_a_buffer_that_grows_resumes_and_works_from_python(digits, model, monkeypatch):
    monkeypatch.syspath_prepend(DARK_REPLAY)
    keys = {"method": "der", "model": model, "size": 7, "epochs": 1}
    stack = [
        resolve_keywords(keys | {"data.root": digits.partition("=")[2], "checkpoint_seconds": 0}, None, DARK_REPLAY)
    ]
    data, saved = load_dataset(stack[0], None), []
    (unbroken,) = Fit(stack, data).run(
        evaluate=False, save=lambda _, checkpoint: saved.append(copy.deepcopy(checkpoint))
    )
    for checkpoint in saved[::3]:
        assert_same_state(Fit(stack, data, resumed=[checkpoint]).run(evaluate=False)[0], unbroken)

    x, y = load_digits().images[:200], load_digits().target[:200]
    priorloop.train(x, y, config_dir=DARK_REPLAY, **keys).save("model.ckpt")
    priorloop.load("model.ckpt", config_dir=DARK_REPLAY).update(x, y, allow="repeats").save("model.ckpt")
    assert torch.load("model.ckpt")["state_dict"]["loss.targets"].shape == (10, 14)
