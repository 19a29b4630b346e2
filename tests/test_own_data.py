"""Train, update and predict on users' files and arrays."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import ROOT, command, refusal, train

import priorloop

FILES = ["method=kron", "data=files"]


def predict(source, checkpoint="run/model.ckpt", *more):
    command("predict", f"checkpoint={checkpoint}", f"input={source}", "output=out.csv", *more)
    return pd.read_csv("out.csv", dtype={"prediction": str}, keep_default_na=False)


def test_january_february_predict(wine, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    wine = wine.rename(columns={"label": "품종"})
    wine[:60].to_csv("1월 자료.csv", index=False)
    wine[60:120].iloc[:, ::-1].to_parquet("2월.parquet")
    train(*FILES, "hidden=30", "data.train=~/1월 자료.csv", "data.label=품종", folder="1월 (a)")
    assert "learns every row" in capsys.readouterr().out
    Path("1월 자료.csv").unlink()
    config = train("init=~/1월 (a)/model.ckpt", "data=files", "data.train=2월.parquet")["config"]
    assert (config["method"], config["hidden"]) == ("kron", [30])

    table = predict("~/test.csv")
    assert list(table) == ["prediction", "confidence", "entropy", "epistemic", "p_barbera", "p_barolo", "p_grignolino"]
    assert (table.prediction.to_numpy() == wine.품종[120:].to_numpy()).mean() > 0.93
    p = table.iloc[:, 4:].to_numpy()
    np.testing.assert_allclose(
        [p.sum(1), p.max(1), -(p * np.log(p)).sum(1)], [np.ones(58), table.confidence, table.entropy], atol=1e-5
    )
    assert table.epistemic.between(1e-9, table.entropy).all()
    # Arrays follow the first file's order of columns, and a row's result does not depend on the rest.
    model = priorloop.load("run/model.ckpt")
    np.testing.assert_allclose(model.predict(wine.iloc[130:133, :-1].to_numpy()).probabilities, p[10:13], atol=1e-5)
    assert "has hidden=[30]" in refusal("train", "init=run/model.ckpt", "hidden=5", "data=files", "data.train=b.csv")
    assert "has method=kron" in refusal(
        "train", "init=run/model.ckpt", "method=plain", "data=files", "data.train=b.csv"
    )


@pytest.mark.parametrize("name", ["digits", "breast_cancer"])
def test_kron_in_three_instalments_is_near_logistic_regression_on_everything(name):
    gaps = []
    for split in range(2):
        x, x_test, y, y_test = train_test_split(*getattr(datasets, f"load_{name}")(return_X_y=True), random_state=split)
        first, *rest = np.array_split(np.arange(len(x)), 3)
        model = priorloop.train(x[first], y[first], min_steps=200)
        for rows in rest:
            model.update(x[rows], y[rows])
        baseline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(x, y).score(x_test, y_test)
        gaps.append(baseline - (model.predict(x_test).prediction == y_test).mean())
    assert np.mean(gaps) < 0.03


@pytest.mark.parametrize("method", ["kron", "kron_online", "gradscale"])
def test_an_update_of_one_known_class_is_learnt(wine, method):
    model = priorloop.train(wine, wine.label, method, epochs=1 if method == "kron_online" else 40)
    rows = wine[wine.label == "barolo"].assign(proline=300, alcohol=11)
    before = model.predict(rows).probabilities[:, 1].mean()
    assert model.update(rows, rows.label, allow="moved").predict(rows).probabilities[:, 1].mean() > before + 0.02


def test_features_on_any_scale_give_the_same_model(wine):
    x, y = wine.iloc[:, :-1].to_numpy(), wine.label
    rescaled = x * 10.0 ** np.arange(-6, 7)
    tables = x, rescaled, rescaled + 1000
    plain, scaled, shifted = (priorloop.train(each, y, epochs=50).predict(each).probabilities for each in tables)
    np.testing.assert_allclose(plain, scaled, atol=1e-3)
    np.testing.assert_allclose(plain, shifted, atol=5e-3)  # the shift rounds the small columns, and training adds to it


def test_labels_come_back_as_they_were_spelt(wine):
    """As pandas reads a file that has a space after each comma."""
    x, y = wine.drop(columns="label"), " " + wine.label
    early = y != " barbera"
    priorloop.train(x[early], y[early]).update(x[~early], y[~early]).save("model.ckpt")
    streamed = priorloop.Classifier()
    for rows in np.array_split(np.arange(len(y)), 60):
        streamed.partial_fit(x.iloc[rows], y.iloc[rows])
    streamed.save("streamed.ckpt")
    for model in map(priorloop.load, ["model.ckpt", "streamed.ckpt"]):
        assert (model.predict(x).prediction == y).mean() > 0.9
        assert set(model.classes) == set(model.evaluate(x, y).recall) == set(y)


def test_labels_stay_text(wine):
    labels = {"barolo": "=1+1", "grignolino": "-1", "barbera": r"$\nope{$"}
    wine.assign(label=wine.label.map(labels)).to_csv("a.csv", index=False)
    train(*FILES, "hidden=[]", "data.train=a.csv")
    table = predict("a.csv")
    assert set(table.prediction) == {"'=1+1", "-1", r"$\nope{$"}
    assert "p_=1+1" in table


def test_images_arrays_and_heads(digits):
    train(digits, "method=kron", "scenario=single", "epochs=60")
    source = Path(digits.partition("=")[2]) / "t10k-images-idx3-ubyte"
    pixels = np.frombuffer(source.read_bytes(), np.uint8, offset=16).reshape(-1, 8, 8)[:3]
    expected = predict(source)[:3]
    Path("scans").mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray(image).convert("RGB").save(f"scans/{index}.png")
    np.savez("flat.npz", pixels.reshape(3, 64))
    np.savetxt("bare.csv", pixels.reshape(3, 64), delimiter=",")
    for other in ("scans", "flat.npz", "bare.csv", "scans/0.png"):
        found = predict(other)
        np.testing.assert_allclose(found.entropy, expected.entropy[: 1 if other.endswith("png") else 3], atol=1e-4)
    assert predict("scans").file.tolist() == ["0.png", "1.png", "2.png"]

    kept, base = Path("out.csv").read_bytes(), ["predict", "checkpoint=run/model.ckpt", "output=out.csv"]
    for array, message in [
        (pixels[:, :7], "shape (7, 8), but the model takes (8, 8)"),
        (pixels / 255, "from 0 to 255"),
    ]:
        np.save("bad.npy", array)
        assert message in refusal(*base, "input=bad.npy")
    assert Path("out.csv").read_bytes() == kept
    assert "does not hold predictions" in refusal(*base, "input=flat.npz", "output=bare.csv")

    train(digits, "method=plain", "scenario=split_task", folder="heads")
    assert "task=1 to task=5" in refusal(*base, "input=flat.npz", "checkpoint=heads/model.ckpt")
    assert "scenario=split_task" in refusal("train", "init=heads/model.ckpt", digits)
    assert list(predict("flat.npz", "heads/model.ckpt", "task=2"))[4:] == ["p_2", "p_3"]


def test_a_failed_update_leaves_the_model_as_it_was(wine):
    model, wine = priorloop.train(wine[:90], wine.label[:90], epochs=20), wine[90:]
    before, broken = model.predict(wine).probabilities, wine.assign(hue=np.inf)
    for arguments, settings, message in [
        ((broken, wine.label), {}, "row 1, column"),
        ((wine.drop(columns="hue"), wine.label), {}, "no column 'hue'"),
        ((wine, wine.label[:5]), {}, "as many labels"),
        ((wine, wine.label), {"lambda_": -1}, "lambda=-1"),
        ((wine, wine.label), {"lr": 1e12, "lambda_": 0}, "diverged"),
    ]:
        with pytest.raises(priorloop.PriorloopError, match=message):
            model.update(*arguments, **settings)
    model.save("model.ckpt")
    np.testing.assert_array_equal(priorloop.load("model.ckpt").predict(wine).probabilities, before)


def test_the_api_leaves_global_randomness_alone(wine):
    state = torch.get_rng_state()
    priorloop.train(wine, wine.label, method="gradscale", epochs=1).predict(wine)
    assert torch.equal(state, torch.get_rng_state())


def test_the_example_runs():
    assert runpy.run_path(str(ROOT / "examples" / "update_classifier.py"))["accuracy"] > 0.9


@pytest.mark.parametrize("labels", [[["a"], ["a", "b"]], pd.Series([["a"], ["a", "b"]]), [{"a"}, {"b"}]])
def test_several_labels_for_an_example_are_refused(labels):
    with pytest.raises(priorloop.PriorloopError, match="needs one label"):
        priorloop.train([[0.0], [1.0]], labels)


def test_labels_that_are_numbers_do_not_leak_through_their_own_column(wine):
    table = wine.drop(columns="label").assign(churn=np.random.default_rng(0).integers(2, size=len(wine)))
    model = priorloop.train(table[:100], table.churn[:100].to_numpy(), "conjugate")
    assert model.evaluate(table[100:].drop(columns="churn"), table.churn[100:]).accuracy < 0.7
