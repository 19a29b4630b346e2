"""The live estimator, memories against a textbook Kalman filter, and test-then-train."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator
from support import QUIET, assert_same_state, command, refusal, settings, train

import priorloop
from priorloop import Classifier
from priorloop.data.encoders import Cells
from priorloop.data.readers import delimited
from priorloop.experiment.prequential import Prequential
from priorloop.storage import checkpoint

STREAM = ["data=files", "scenario=prequential", "method=conjugate", "drift=true", "data.train=stream.csv"]


def flipping(rows, seed=0):
    """A boundary that turns round halfway."""
    x = np.random.default_rng(seed).normal(size=(rows, 3))
    return x, ((x[:, 0] + x[:, 1] > 0) ^ (np.arange(rows) >= rows // 2)).astype(int)


def fed(classifier, x, y, size):
    for start in range(0, len(y), size):
        classifier.partial_fit(x[start : start + size], y[start : start + size])
    return classifier


@pytest.mark.parametrize(
    "classifier", [Classifier(), Classifier(drift=True), Classifier("kron", hidden=10, min_steps=40)], ids=repr
)
def test_scikit_learns_checks_pass(classifier):
    failed = [each for each in check_estimator(classifier, on_fail=None, on_skip=None) if each["status"] == "failed"]
    assert not [(each["check_name"], str(each["exception"])[:200]) for each in failed]


def test_a_search_over_a_pipeline_takes_a_raw_frame_and_any_key(wine):
    x = wine.drop(columns="label").assign(cask=["oak", None] * 89)
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(), Classifier()),
        {"classifier__prior_precision": [1e6, 1]},
        scoring="neg_log_loss",
        cv=3,
    )
    assert search.fit(x, wine.label).best_params_ == {"classifier__prior_precision": 1}
    assert (search.predict(x) == wine.label).mean() > 0.97


@pytest.mark.parametrize("size", [1, 7, 300])
def test_without_drift_any_batching_gives_the_posterior_of_one_batch(size):
    x, y = load_digits(n_class=5, return_X_y=True)
    order = np.argsort(y[:600], kind="stable")  # so that classes, and ranges of values, keep arriving
    x, y = x[order], y[order]
    np.testing.assert_allclose(
        fed(Classifier(), x, y, size).predict_proba(x), Classifier().fit(x, y).predict_proba(x), atol=1e-4
    )


def test_a_frame_of_categories_can_come_a_row_at_a_time():
    generator = np.random.default_rng(0)
    x = pd.DataFrame({"id": [f"r{row}" for row in range(150)], "size": generator.normal(size=150).round(1)})
    x = x.assign(shop=[f"shop {generator.integers(1 + row // 20)}" for row in range(150)])
    x.loc[[3, 90], "size"], y = np.nan, (x.shop == "shop 1") ^ (x["size"] > 0)
    np.testing.assert_allclose(
        fed(Classifier(), x, y, 1).predict_proba(x), Classifier().fit(x, y).predict_proba(x), atol=1e-4
    )


@pytest.mark.parametrize("size", [1, 20, 100])
def test_each_memory_is_a_textbook_kalman_filter(size):
    x, y = flipping(260)
    classifier = Classifier(drift=True).partial_fit(x[:60], y[:60])
    live = fed(classifier, x[60:], y[60:], size)._live
    network, inputs = live.learner.network, live.schema.encoder.encode(Cells(x, {}))
    features, targets = network.features(inputs.T[None])[0].T, torch.eye(2).double()[y]
    identity, losses = torch.eye(features.shape[1]).double(), []
    for rate, found in zip(network.memories.rates.flatten(), network.layers(network.mean)[0], strict=True):
        weights, covariance, loss = torch.zeros_like(found), identity, 0.5
        for rows in [slice(60), *(slice(start, start + size) for start in range(60, 260, size))]:
            h, wanted = features[rows], targets[rows]
            loss = 0.997 ** len(h) * loss + (wanted - h @ weights.T).square().sum()
            prior = (covariance + len(h) * rate * identity).inverse()
            covariance = (prior + h.T @ h).inverse()
            weights = (weights @ prior + wanted.T @ h) @ covariance
        torch.testing.assert_close(found, weights, atol=1e-5, rtol=1e-4)
        losses.append(loss)
    torch.testing.assert_close(network.memories.loss, torch.stack(losses), atol=0, rtol=1e-4)
    by_row = np.vstack([classifier.predict_proba(row[None]) for row in x[:9]])
    np.testing.assert_allclose(by_row, classifier.predict_proba(x[:9]), atol=1e-5)


@pytest.mark.parametrize(
    ("method", "size", "keys"),
    [
        ("conjugate", 1, {}),
        ("kron_online", 25, {"batch_size": 25, "hidden": 20}),
        ("kron", 200, {"min_steps": 50, "hidden": 20}),
    ],
)
def test_drift_follows_a_change_and_without_it_nothing_fades(method, size, keys):
    (x, y), (x_test, y_test) = flipping(2000), flipping(1000, seed=1)
    x, y = x[:1600], y[:1600]  # so that the old rule has more rows than the new
    drifting, steady = (fed(Classifier(method, drift=drift, **keys), x, y, size) for drift in (True, False))
    assert drifting.score(x_test[500:], y_test[500:]) > max(0.9, steady.score(x_test[500:], y_test[500:]))
    assert float(steady._live.learner.network.count) == pytest.approx(1600)


@pytest.mark.parametrize(
    ("method", "drift"), [("conjugate", False), ("conjugate", True), ("kron", True), ("kron_online", False)]
)
def test_the_estimator_and_the_command_line_give_one_model(wine, method, drift):
    x, y, steps = wine.drop(columns="label"), wine.label, {"min_steps": 50} if method == "kron" else {}
    keys = [f"{key}={value}" for key, value in steps.items()]
    train(
        "data=files", "data.train=a.csv", "data.test=test.csv", f"method={method}", f"drift={drift}", *keys, folder="a"
    )
    train("data=files", "data.train=b.csv", "data.test=test.csv", "init=a/model.ckpt")
    command("predict", "checkpoint=run/model.ckpt", "input=test.csv", "output=out.csv")
    expected = pd.read_csv("out.csv")
    classifier = Classifier(method, drift=drift, **steps).fit(x[:60], y[:60])
    for start in (
        Classifier.load("a/model.ckpt"),
        pickle.loads(pickle.dumps(classifier)),
        clone(Classifier.load("a/model.ckpt")).fit(x[:60], y[:60]),
    ):
        start.partial_fit(x[60:120], y[60:120]).save("live.ckpt")
        for found in (start.predict_uncertainty(x[120:]), priorloop.load("live.ckpt").predict(x[120:])):
            np.testing.assert_allclose(found.probabilities, expected.iloc[:, 4:], atol=1e-5)
            np.testing.assert_allclose(found.epistemic, expected.epistemic, atol=1e-5)


@pytest.mark.parametrize("method", ["conjugate", "kron_online"])
@pytest.mark.parametrize("learnt", [5, 60])
def test_bad_input_is_a_value_error_and_changes_nothing(method, learnt):
    x, y = flipping(100)
    classifier = Classifier(method).partial_fit(x[:learnt], y[:learnt])
    untouched = copy.deepcopy(classifier)
    for rows, labels, message in [
        (x[:1, :2], y[:1], "X has 2 features"),
        (np.array([[0, np.inf, 0]]), [7], "column '2': inf is infinite"),
        (x[:2], [7, None], "the label is empty"),
        (x[:1], [np.nan], "the label is empty"),
        (x[:2], [0], "as many labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            classifier.partial_fit(rows, labels)
    assert_same_state(*(each.partial_fit(x[60:61], y[60:61])._live.checkpoint() for each in (classifier, untouched)))
    assert classifier.classes_.tolist() == [0, 1]


def test_a_diverged_update_changes_nothing():
    x, y = flipping(200)
    classifier = Classifier("kron", min_steps=20).fit(x[:100], y[:100])
    before = classifier.predict_proba(x)
    with pytest.raises(ValueError, match="diverged"):
        classifier.set_params(lr=1e12, lambda_=0).partial_fit(x[100:], y[100:] + 1)
    np.testing.assert_array_equal(classifier.predict_proba(x), before)


def test_the_estimator_prints_nothing_and_leaves_the_process_alone():
    script = """
import logging, os, signal, sys, numpy, torch, sklearn.utils.validation
torch.set_num_threads(2)
def state():
    own = torch.get_num_threads(), torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()
    return own, dict(os.environ), logging.root.handlers[:], signal.getsignal(signal.SIGINT), os.listdir()
del os.environ["OMP_NUM_THREADS"]
before = state()
from priorloop import Classifier
for method in ("conjugate", "kron_online"):
    Classifier(method, drift=True).partial_fit([[0.0]], ["a"]).partial_fit([[1.0]], ["b"]).predict_uncertainty([[0.5]])
assert state() == before and "lightning" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def save_stream(x, y):
    pd.DataFrame(x).add_prefix("x").assign(label=y).to_csv("stream.csv", index=False)


@pytest.mark.parametrize("size", [1, 30])
def test_a_prequential_run_scores_as_a_loop_over_the_estimator_does(size, monkeypatch, capsys):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)  # so that it comes in pieces
    x, y = flipping(600)
    save_stream(x, y)
    scores = train(*STREAM, f"batch_size={size}")["prequential"]
    classifier, guesses, starts = Classifier(drift=True), [], range(size, 600, size)
    for start in starts:
        classifier.partial_fit(x[start - size : start], y[start - size : start])
        guesses += classifier.predict(x[start : start + size]).tolist()
    assert scores["accuracy"] == pytest.approx((guesses == y[size:]).sum() / 600)
    assert scores["repeat_last_label"] == pytest.approx(
        sum((y[at : at + size] == y[at - 1]).sum() for at in starts) / 600
    )
    assert scores["majority"] == pytest.approx(
        sum((y[at : at + size] == (y[:at].mean() > 0.5)).sum() for at in starts) / 600, abs=0.01
    )
    assert "Repeat the last label" in capsys.readouterr().out
    assert Path("run/figures/accuracy.png").exists()


@pytest.mark.parametrize(
    ("method", "size", "cut"), [("conjugate", 1, 10), ("conjugate", 1, 80), ("kron_online", 20, 80)]
)
def test_no_prediction_depends_on_a_later_row(method, size, cut):
    x, y = flipping(100)
    curves = []
    for scale in (1, 1000):
        later = np.arange(100) >= cut
        save_stream(np.where(later[:, None], scale * x, x), np.where(later, scale + y, y))
        curves.append(
            Prequential(settings(*STREAM, f"method={method}", "hidden=8", f"batch_size={size}")).run().record.history
        )
    assert curves[0][: cut // size] == curves[1][: cut // size]
    assert curves[0][cut // size :] != curves[1][cut // size :]


def test_a_prequential_run_resumes_and_sweeps():
    save_stream(*flipping(120))
    job, saved = settings(*STREAM, "checkpoint_seconds=0"), []
    unbroken = Prequential(job).run(save=lambda state: saved.append(copy.deepcopy(state)))
    saved[20].save(Path("part.ckpt"))
    resumed = Prequential(job, resumed=checkpoint.load(Path("part.ckpt"))).run()
    assert_same_state(resumed, unbroken)
    assert resumed.record.scores == unbroken.record.scores
    assert resumed.schema.history.counts == np.bincount(flipping(120)[1]).tolist()

    command("train", "-m", *QUIET, *STREAM, "drift=true,false", "hydra.sweep.dir=sweep", "hydra.launcher.workers=1")
    assert len(pd.read_csv("sweep/summary.csv")) == 2
    assert "no test rows" in refusal("train", *STREAM, "data.test=stream.csv")


def test_a_stream_keeps_a_column_of_many_categories_that_first_looked_like_ids():
    towns = np.random.default_rng(0).integers(150, size=1500)
    x = pd.DataFrame({"town": [f"town {each}" for each in towns], "ticket": [f"t{row}" for row in range(1500)]})
    classifier = Classifier().partial_fit(x[:50], towns[:50] % 2).partial_fit(x[50:1200], towns[50:1200] % 2)
    assert classifier.score(x[1200:], towns[1200:] % 2) > 0.97
    assert classifier._live.schema.width <= 150


def test_an_odd_first_row_and_an_early_change_of_parameters_do_no_lasting_harm():
    x, y = flipping(200)
    rows = [{"w": "oops", "v": 0}, *({"w": w, "v": v} for w, v, _ in x[1:100].round(2))]
    classifier = Classifier(class_weight={0: 1, 1: 1})
    for number, row in enumerate(rows):
        classifier.partial_fit(row, [y[number] if number % 2 else bool(y[number])]).predict(row)
        if number == 2:
            classifier.set_params(prior_precision=2)
    assert classifier.score(rows[1:], y[1:100]) > 0.95
    assert classifier.set_params(hidden=7).predict_proba([{"w": 1.0}]).shape == (1, 2)


def test_a_blank_column_takes_its_kind_from_no_later_row():
    x, y = flipping(400)
    late = [""] * 60 + list(x[60:120, 0].round(2))
    curves = []
    for rest in (["u", "v", "w"] * 20, [1.0] * 60):
        pd.DataFrame({"a": x[:180, 2], "late": late + rest, "label": y[:180]}).to_csv("stream.csv", index=False)
        curves.append(Prequential(settings(*STREAM, "data.allow=strays")).run().record.history[:120])
    assert curves[0] == curves[1]


@pytest.mark.parametrize("method", ["kron", "kron_online"])
def test_a_model_whose_inputs_have_not_varied_learns_on(method):
    Classifier(method).partial_fit([[1.0, 2.0]], ["a"]).save("model.ckpt")
    assert Classifier.load("model.ckpt").partial_fit([[3.0, 4.0]], ["b"]).classes_.tolist() == ["a", "b"]
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = np.where(x[:, 0] > 0, "a", "b")
    assert priorloop.load("model.ckpt").update(x, y).evaluate(x, y).accuracy > 0.85


def test_a_key_that_the_first_rows_lack_is_read_when_it_comes():
    numbers = np.random.default_rng(0).normal(size=(80, 2))
    rows = [{"a": a} | ({"b": b} if row > 2 else {}) for row, (a, b) in enumerate(numbers.tolist())]
    y, by_row = [row.get("b", 0) > 0 for row in rows], Classifier()
    for row, label in zip(rows, y, strict=True):
        by_row.partial_fit(row, [label])
    np.testing.assert_allclose(by_row.predict_proba(rows), Classifier().partial_fit(rows, y).predict_proba(rows), 1e-4)
    assert by_row.score(numbers[3:], y[3:]) > 0.9


@pytest.mark.parametrize("named", [True, False])
def test_an_array_keeps_the_places_of_columns_that_are_left_out(named):
    table = pd.DataFrame({"id": [f"u{row}" for row in range(40)], "size": np.arange(40) % 7, "age": np.arange(40) % 3})
    rows, y = table.to_numpy(), table["size"] > 3
    (fitted := Classifier().fit(table if named else rows, y)).save("model.ckpt")
    assert fitted.score(rows, y) == Classifier.load("model.ckpt").score(rows, y) == 1
    assert priorloop.load("model.ckpt").evaluate(rows, y).accuracy == 1


@pytest.mark.parametrize(
    ("first", "then"), [([False, True], [0, 1]), ([0, 1], [False, True]), ([1.0, 1.5], [1, 1]), (["01", "02"], [1, 2])]
)
def test_labels_keep_their_type_where_a_later_one_cannot_hold_them(first, then):
    model = priorloop.train([[0.0], [1.0]], first, "conjugate").update([[0.1], [0.9]], then)
    assert repr(model.classes) == repr(first)


def test_a_loaded_classifier_knows_that_one_is_true():
    Classifier().fit([[0.0], [1.0]], [False, True]).save("model.ckpt")
    assert repr(Classifier.load("model.ckpt").partial_fit([[0.1], [0.9]], [0, 1]).classes_.tolist()) == "[False, True]"
