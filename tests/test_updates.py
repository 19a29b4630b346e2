"""Month after month, no update damages a model in silence, and nothing is lost."""

import os
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, log_loss
from sklearn.model_selection import train_test_split
from support import QUIET, assert_same_state, command, refusal, train

import priorloop
from priorloop.errors import Interrupted
from priorloop.reporting.plotting import legible
from priorloop.storage import checkpoint

QUICK = {"min_steps": 200}
FILES = ["data=files", "min_steps=100"]


def churn(rows, seed):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"spend": generator.lognormal(3, 0.5, rows), "age": generator.normal(40, 10, rows), "x": generator.random(rows)}
    ).assign(plan=generator.choice(["basic", "pro"], rows))
    odds = 4 * (np.log(table.spend) - 3) + 2 * (table.plan == "pro") - 2
    return table, pd.Series(np.where(odds > generator.logistic(size=rows), "Yes", "No"), name="label")


@pytest.fixture(scope="module")
def january():
    return priorloop.train(*churn(600, 0), **QUICK)._checkpoint


@pytest.mark.parametrize(("method", "margin"), [("kron", 0.02), ("kron_online", 0.04), ("gradscale", 0.08)])
def test_the_order_of_the_classes_hardly_matters(method, margin):
    x, x_test, y, y_test = train_test_split(*datasets.load_digits(n_class=4, return_X_y=True), random_state=0)
    steps = {} if method == "kron_online" else {"min_steps": 150}
    at_once = priorloop.train(x, y, method, **steps).evaluate(x_test, y_test).accuracy
    lopsided = np.where(np.arange(len(y)) % 10, y % 2, 1 - y % 2)
    for file_of in (y, lopsided):
        model = priorloop.train(x[file_of == 0], y[file_of == 0], method, **steps)
        for file in range(1, file_of.max() + 1):
            model.update(x[file_of == file], y[file_of == file])
        assert model.evaluate(x_test, y_test).accuracy > at_once - margin


def test_a_smooth_boundary_is_learnt_beyond_its_linear_part():
    generator = np.random.default_rng(3)
    x = generator.normal(size=(25_000, 12))
    y = (np.tanh(x @ generator.normal(size=(12, 8)) / 2.5) @ generator.normal(size=(8, 4))).argmax(1)
    known, unseen = slice(20_000), slice(20_000, None)
    linear = LogisticRegression().fit(x[known], y[known]).score(x[unseen], y[unseen])
    ours = priorloop.train(x[known], y[known]).evaluate(x[unseen], y[unseen]).accuracy
    assert 1 - ours < 0.4 * (1 - linear)


def test_one_default_suits_few_noisy_rows_and_many_clean_ones():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(6200, 20))
    noisy, clean = 0.6 * x[:, :5].sum(1) > generator.logistic(size=len(x)), x[:, 0] * x[:, 1] > 0
    baseline = log_loss(noisy[200:], LogisticRegression().fit(x[:200], noisy[:200]).predict_proba(x[200:]))
    chosen, fixed = (
        priorloop.train(x[:200], noisy[:200], decay=each).evaluate(x[200:], noisy[200:]) for each in ("auto", 1e-4)
    )
    assert chosen.nll < baseline + 0.03 < fixed.nll - 0.1
    assert priorloop.train(x[200:], clean[200:]).evaluate(x[:200], clean[:200]).accuracy > 0.95


@pytest.mark.parametrize("fault", ["constant", "wild cell", "blank"])
def test_a_flawed_column_in_the_first_file_does_no_lasting_harm(january, fault):
    x, y = churn(600, 0)
    flawed = {"constant": 0, "wild cell": x.spend.where(x.index != 7, 1e12), "blank": None}[fault]
    models = priorloop.train(x.assign(spend=flawed), y, **QUICK), priorloop.Model(january)
    found, clean = (model.update(*churn(1200, 1)).evaluate(*churn(2000, 2)).accuracy for model in models)
    assert found > clean - 0.02


@pytest.mark.parametrize(
    ("change", "message", "remedy"),
    [
        (lambda x, y: (x.assign(spend=100 * x.spend), y), "column 'spend': it was", {"ignore": "spend"}),
        (lambda x, y: (x.assign(spend=x.spend / 100), y), "column 'spend': it was", {"allow": "moved"}),
        (lambda x, y: (x.assign(plan=x.plan + " 2025"), y), "column 'plan': it held", {"allow": "moved"}),
        (
            lambda x, y: (x, y.replace("Yes", "Churned")),
            "'Churned' has rows like those of 'Yes'",
            {"rename": {"Churned": "Yes"}},
        ),
        (
            lambda x, y: map(pd.concat, zip((x, y), churn(600, 0), strict=True)),
            "it holds the rows of x",
            {"allow": "repeats"},
        ),
    ],
)
def test_a_harmful_file_is_refused_by_name_until_its_remedy_is_given(january, change, message, remedy):
    model, (x, y) = priorloop.Model(january), change(*churn(400, 1))
    with pytest.raises(priorloop.PriorloopError, match=message):
        model.update(x, y)
    assert model._checkpoint is january
    assert model.update(x, y, epochs=1, **remedy).classes == ["No", "Yes"]


def test_a_renaming_is_seen_through_dates_and_drift_and_gets_its_whole_remedy():
    (x, y), (later, labels) = churn(600, 0), churn(600, 1)
    model = priorloop.train(x.assign(date="2024-01-15"), (y == "Yes") + 0, "conjugate", hidden=10)
    later = later.assign(date="2024-02-16")
    with pytest.raises(priorloop.PriorloopError, match=r"rename=.{'7': '1'}"):
        model.update(later.assign(age=later.age + 10), 7 * (labels == "Yes"))
    with pytest.raises(priorloop.PriorloopError, match=r"rename=.{'1': '0', '2': '1'}"):
        model.update(later, (labels == "Yes") + 1)
    with pytest.raises(priorloop.PriorloopError, match="no class '9'"):
        model.update(later, labels, rename={"Yes": 9})


def test_the_same_rows_are_not_learnt_twice(january):
    x, y = churn(600, 0)
    with pytest.warns(UserWarning, match="have been learnt"):
        assert priorloop.Model(january).update(x[::-1], y[::-1])._checkpoint is january
    january.save(Path("model.ckpt"))
    x.assign(label=y).to_parquet("again.parquet")
    assert "these are the rows of x" in refusal("train", "init=model.ckpt", "data=files", "data.train=again.parquet")


def test_ordinary_months_raise_no_alarm():
    x, y = churn(40, 0)
    model = priorloop.train(x.assign(month=0, period="P0"), y, "conjugate", hidden=10)
    for seed, rows in enumerate([3, 12, 400, 1, 30, 15, 11, 20], 1):
        x, y = churn(rows, seed)
        model.update(x.assign(spend=x.spend * 1.05**seed, month=seed, period=f"P{seed}"), y.str.upper() + ".")
    assert model.classes == ["No", "Yes"]


def test_a_month_that_is_new_leaves_the_probabilities_sound():
    x, y = churn(12_000, 0)
    dated = x.assign(date=pd.Timestamp("2024-01-01") + pd.to_timedelta(x.index % 90, "D"))
    model, (later, labels) = priorloop.train(dated, y, epochs=2), churn(1000, 1)
    familiar, new = (model.evaluate(later.assign(date=day), labels).nll for day in ("2024-03-05", "2024-04-02"))
    assert new < familiar + 0.02


def test_zeros_that_a_spreadsheet_shows_as_dashes_are_refused():
    x, y = churn(300, 0)
    x["tip"] = x.x.where(x.x > 0.3, 0)
    model = priorloop.train(x, y, "conjugate")
    with pytest.raises(priorloop.PriorloopError, match="'tip': it had zeros"):
        model.predict(x.assign(tip=x.tip.astype(object).where(x.tip > 0, "-")))
    assert len(model.predict(x.assign(tip=x.tip.where(x.index % 2 == 0))).prediction) == 300


def test_new_values_are_no_move_in_a_column_that_seldom_repeats():
    x, y = churn(400, 0)
    x["town"] = [f"town {row if row % 4 else row // 8}" for row in range(400)]
    model = priorloop.train(x, y, "conjugate")
    assert "town" in model._checkpoint.schema.encoder.column_names
    assert len(model.predict(x.assign(town=x.town + " east")).prediction) == 400


def test_a_frames_row_is_predicted_as_it_is_in_the_frame(january):
    model, (x, y) = priorloop.Model(january), churn(60, 3)
    np.testing.assert_allclose(model.predict(x.iloc[5]).probabilities[0], model.predict(x).probabilities[5], atol=1e-5)
    classifier = priorloop.Classifier().fit(x, y)
    np.testing.assert_allclose(classifier.predict_proba(x.iloc[5])[0], classifier.predict_proba(x)[5], atol=1e-5)


def test_prediction_refuses_one_moved_column_and_doubts_rows_that_are_all_unfamiliar(january):
    model, (x, _) = priorloop.Model(january), churn(100, 1)
    with pytest.raises(priorloop.PriorloopError, match="column 'age'"):
        model.predict(x.assign(age=365 * x.age))
    strange = x.assign(age=365 * x.age, spend=x.spend + 1000, x=-5)
    assert model.predict(strange).epistemic.mean() > 2 * model.predict(x).epistemic.mean()


def test_class_weights_act_on_the_odds(january):
    model, (x, y) = priorloop.Model(january), churn(500, 1)
    plain, tripled = (model.predict(x, class_weight=each).probabilities for each in (None, {"yes": 3}))
    assert np.median(tripled[:, 1] / tripled[:, 0] * plain[:, 0] / plain[:, 1]) == pytest.approx(3, rel=0.03)
    before = model.evaluate(x, y).recall["Yes"]
    assert model.update(*churn(50, 2), class_weight="balanced").evaluate(x, y).recall["Yes"] > before + 0.04


def save_month(name, rows, seed, **columns):
    x, y = churn(rows, seed)
    x.assign(**{"id": range(rows), "label": y} | columns).to_csv(name, index=False)
    return x, y


def test_a_months_routine(capsys):
    x, y = save_month("jan.csv", 300, 0)
    train(*FILES, "data.train=jan.csv", folder="jan")
    assert "Left out: id" in capsys.readouterr().out
    # Every row is learnt, as it is from Python.
    assert_same_state(checkpoint.load(Path("jan/model.ckpt")), priorloop.train(x, y, min_steps=100)._checkpoint)

    later = save_month("feb.csv", 200, 1, plan=["basic", "\x1b[2Jgold"] * 100)[0].assign(plan=["basic", "gold"] * 100)
    outcome = train("init=jan/model.ckpt", "data=files", "data.train=feb.csv", folder="feb")
    said, labels = capsys.readouterr().out, pd.read_csv("feb.csv").label
    before = priorloop.load("jan/model.ckpt").evaluate(later, labels).accuracy
    assert outcome["before_learning"] == [pytest.approx(before, abs=0.011)]
    assert "Before learning feb.csv" in said
    assert r"New in 'plan': \x1b[2jgold" in said

    command("inspect", "feb/model.ckpt")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["Yes", str((y == "Yes").sum() + (labels == "Yes").sum())] in lines
    assert [line[1:] for line in lines[-2:]] == [["jan.csv", "300"], ["feb.csv", "200"]]

    x, y = save_month("mar.csv", 400, 2)
    command("evaluate", "checkpoint=feb/model.ckpt", "input=mar.csv")
    model = priorloop.load("feb/model.ckpt")
    predictions, said = model.predict(x), capsys.readouterr().out
    assert (
        f"Accuracy {(predictions.prediction == y).mean():.2%}, NLL {log_loss(y, predictions.probabilities):.3f}" in said
    )
    np.testing.assert_array_equal(model.evaluate(x, y).confusion[:2], confusion_matrix(y, predictions.prediction))
    assert Path("mar-confusion.png").read_bytes().startswith(b"\x89PNG")

    save_month("apr.csv", 300, 3, label=churn(300, 3)[1].replace("Yes", "<=떠남"))
    update = ["init=feb/model.ckpt", "data=files", "data.train=apr.csv"]
    assert "data.rename=" in refusal("train", *update, "hydra.run.dir=apr")
    assert not Path("apr/model.ckpt").exists()
    assert train(*update, "data.rename={'<=떠남': 'Yes'}", folder="apr")["classes"] == ["No", "Yes"]


@pytest.mark.parametrize("saves", [3, 12])
def test_a_run_resumes_in_its_trial_or_after_it(saves, monkeypatch):
    save_month("jan.csv", 100, 0)
    job, save = ["data=files", "data.train=jan.csv", "epochs=10", "checkpoint_seconds=0"], checkpoint.Checkpoint.save
    expected, allowed = train(*job, folder="whole"), iter(range(saves))

    def save_or_stop(self, path):
        if next(allowed, None) is None:
            raise Interrupted(2)
        save(self, path)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(checkpoint.Checkpoint, "save", save_or_stop)
        command("train", *QUIET, *job, "hydra.run.dir=run")
    assert checkpoint.load(Path("run/model.ckpt")).scored == (saves == 12)
    assert train(*job)["nll"] == expected["nll"]
    assert_same_state(*(checkpoint.load(Path(folder, "model.ckpt")) for folder in ("run", "whole")))


def test_no_file_of_the_users_is_overwritten_or_exposed(january):
    save_month("jan.csv", 50, 0)
    model, content = priorloop.Model(january), Path("jan.csv").read_bytes()
    with pytest.raises(priorloop.PriorloopError, match="is no priorloop checkpoint"):
        model.save("jan.csv")
    assert Path("jan.csv").read_bytes() == content
    for mode in (0o600, 0o640):
        model.save("model.ckpt")
        assert os.name == "nt" or stat.S_IMODE(Path("model.ckpt").stat().st_mode) == mode
        Path("model.ckpt").chmod(0o640)

    predict = ["predict", "checkpoint=model.ckpt", "input=jan.csv", "output=out.csv"]
    command(*predict), command(*predict)
    pd.read_csv("out.csv").assign(called="yes").to_csv("out.csv", index=False)
    assert "does not hold predictions alone" in refusal(*predict)


def test_a_finished_run_whose_model_is_damaged_says_so():
    save_month("jan.csv", 50, 0)
    train(*FILES, "data.train=jan.csv")
    os.truncate("run/model.ckpt", 1000)
    assert "model.ckpt is damaged" in refusal("train", *QUIET, *FILES, "data.train=jan.csv", "hydra.run.dir=run")


def test_labels_that_no_font_has_are_numbered():
    assert legible(["café", "b"], 10)[0] == ["café", "b"]
    assert legible(["\U0010fff0", "b"], 10)[0] == ["#1", "#2"]
