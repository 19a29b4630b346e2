"""Tables in instalments, beside scikit-learn: `python benchmarks/tables.py --data FOLDER [PART...]`.

docs/results.md names the files that the folder must hold. priorloop runs at its defaults. A table's test rows are
the same for every seed, which decides the order of the training rows and the weights.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import fmean, median

import numpy as np
import pandas as pd
import torch
from common import ROOT, fill_table, measure
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import priorloop
from priorloop.reporting.metrics import calibration_error
from priorloop.reporting.summary import Estimate

SEEDS = 3
LABELS = {"telco": "Churn", "adult": "label", "german": "label", "phoneme": "label", "segment": "category"}


def split(name, folder):
    """Training rows and test rows, as pandas reads them, each with a `label`."""
    if name == "adult":
        return [pd.read_csv(folder / f"adult_{part}.csv.gz") for part in ("train", "test")]
    if name in LABELS:
        table = pd.read_csv(folder / f"{name}.csv").rename(columns={LABELS[name]: "label"})
    else:
        table = getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "label"})
    return train_test_split(table, test_size=0.3, random_state=0, stratify=table.label)


def instalments(table, count, seed):
    return [table.iloc[rows] for rows in np.array_split(np.random.default_rng(seed).permutation(len(table)), count)]


def learn(files, **settings):
    model = priorloop.train(files[0], files[0].label, **settings)
    for file in files[1:]:
        model.update(file, file.label)
    return model


def scores(model, test):
    found = model.evaluate(test, test.label)
    return found.accuracy, found.nll, found.ece


def by_hand(train, test):
    """What a scikit-learn user would do first: drop the ids, mend the numbers and the labels, and encode."""
    tables = [table.drop(columns=["customerID"], errors="ignore") for table in (train, test)]
    if "TotalCharges" in train:
        tables = [table.assign(TotalCharges=pd.to_numeric(table.TotalCharges, errors="coerce")) for table in tables]
    labels = [pd.factorize(table.pop("label").astype(str).str.rstrip("."), sort=True)[0] for table in tables]
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return encoder.fit_transform(tables[0]), labels[0], encoder.transform(tables[1]), labels[1]


class InstalmentSGD(SGDClassifier):
    def fit(self, x, y):
        """Twenty epochs on each of three instalments."""
        for rows in np.array_split(np.arange(len(y)), 3):
            for _ in range(20):
                self.partial_fit(x[rows], y[rows], classes=np.unique(y))
        return self


PEERS = {
    "Logistic regression, all rows": (LogisticRegression(max_iter=1000), {"C": [0.01, 0.1, 1, 10, 100]}),
    "Gradient boosting, all rows": (
        HistGradientBoostingClassifier(),
        [{"max_leaf_nodes": [4, 31]}, {"max_leaf_nodes": [8], "max_iter": [40, 250]}],
    ),
    "`SGDClassifier`, instalments": (InstalmentSGD("log_loss", average=True), {"alpha": [1e-4, 1e-3, 1e-2, 0.1, 1]}),
}


def peer_scores(name, train, test, seed):
    x, y, x_test, y_test = by_hand(pd.concat(instalments(train, 3, seed)), test)
    estimator, grid = PEERS[name]
    validation = StratifiedShuffleSplit(1 if len(y) > 2000 else 3, test_size=0.25, random_state=seed)
    search = GridSearchCV(estimator.set_params(random_state=seed), grid, scoring="neg_log_loss", cv=validation)
    probabilities = search.fit(x, y).predict_proba(x_test)
    right = probabilities.argmax(1) == y_test
    ece = calibration_error(torch.tensor(probabilities.max(1)), torch.tensor(right))
    return right.mean(), log_loss(y_test, probabilities), float(ece)


def cell(runs):
    accuracy, nll, ece = zip(*runs, strict=True)
    return f"{Estimate.of(accuracy).percent()} / {fmean(nll):.3f} / {100 * fmean(ece):.1f}"


def accuracy(folder):
    rows, means = [], []
    for name in LABELS:
        train, test = split(name, folder)
        ours = [scores(learn(instalments(train, 3, seed), seed=seed), test) for seed in range(SEEDS)]
        runs = [ours, *([peer_scores(peer, train, test, seed) for seed in range(SEEDS)] for peer in PEERS)]
        rows.append([f"{name.capitalize()} ({len(test):,})", *map(cell, runs)])
        means.append(runs)
    rows.append(["Mean", *map(cell, np.mean(means, 0))])
    fill_table("tables", ["Table (test rows)", "`kron`, instalments", *PEERS], rows)


def orders(folder):
    """In lopsided files, 90% of a class's rows are in one of the three."""

    def files(train, order, seed):
        generator, numbers = np.random.default_rng(seed), pd.factorize(train.label, sort=True)[0]
        place = generator.permutation(numbers.max() + 1)[numbers]
        anywhere = generator.integers(3, size=len(train))
        lopsided = np.where(generator.random(len(train)) < 0.85, place % 3, anywhere)
        file_of = {"All at once": 0 * place, "Three alike": anywhere, "A class a file": place, "Lopsided": lopsided}
        return [part for _, part in train.groupby(file_of[order])]

    names, rows = ["All at once", "Three alike", "A class a file", "Lopsided"], []
    for name in ("digits", "segment"):
        train, test = split(name, folder)
        for method in ("kron", "kron_online"):
            runs = [
                [scores(learn(files(train, order, seed), method=method, seed=seed), test)[0] for seed in range(SEEDS)]
                for order in names
            ]
            rows.append([name.capitalize(), f"`{method}`", *(Estimate.of(each).percent() for each in runs)])
    fill_table("orders", ["Table", "Method", *names], rows)


def many_updates(folder):
    rows = []
    for name in ("telco", "phoneme"):
        train, test = split(name, folder)
        few, many, growth = [], [], []
        for seed in range(SEEDS):
            few.append(scores(learn(instalments(train, 3, seed), seed=seed), test))
            first, *rest = instalments(train, 100, seed)
            model, costs = learn([first], seed=seed), []
            with tempfile.TemporaryDirectory() as scratch:
                for file in rest:
                    started = time.process_time()
                    model.update(file, file.label).save(path := Path(scratch, "model.ckpt"))
                    costs.append((time.process_time() - started, path.stat().st_size))
            many.append(scores(model, test))
            growth.append(np.median(costs[-10:], 0) / np.median(costs[:10], 0))
        rows.append([name.capitalize(), cell(few), cell(many), *(f"{each:.2f}×" for each in np.median(growth, 0))])
    fill_table("updates", ["Table", "In 3 files", "In 100 files", "Time, last ten to first ten", "Size"], rows)


def methods(folder):
    names, rows = ("digits", "wine", "breast_cancer"), []
    for method in sorted(path.stem for path in (ROOT / "conf" / "method").glob("*.yaml") if path.stem != "joint"):
        runs = [
            [scores(learn(instalments(train, 3, seed), method=method, seed=seed), test)[0] for seed in range(SEEDS)]
            for train, test in (split(name, folder) for name in names)
        ]
        rows.append([f"`{method}`", *(Estimate.of(each).percent() for each in runs)])
    fill_table("instalments", ["Method", *names], rows)


def speed(folder):
    def seconds(call, *arguments):
        started = time.process_time()
        call(*arguments)
        return time.process_time() - started

    rows = []
    for name in ("telco", "adult", "phoneme"):
        table = pd.concat(split(name, folder))[:5000]
        x, y = by_hand(table, table)[:2]
        boosting = HistGradientBoostingClassifier()
        pairs = [(seconds(priorloop.train, table, table.label), seconds(boosting.fit, x, y)) for _ in range(5)]
        ours, theirs = (median(each) for each in zip(*pairs, strict=True))
        rows.append([name.capitalize(), f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.1f}×"])
    fill_table("table_speed", ["5,000 rows of", "`priorloop.train` (s)", "Gradient boosting (s)", "Ratio"], rows)


def scale(folder):
    """Whole commands on CSV files, less what one of 100 rows takes."""
    costs = {}
    with tempfile.TemporaryDirectory() as scratch:
        for count, width in [(100, 20), (100_000, 20), (1_000_000, 20), (5000, 500), (5000, 5000)]:
            x = np.random.default_rng(0).normal(size=(count, width)).round(3)
            table = pd.DataFrame(x).add_prefix("x").assign(shop=np.arange(count) % 20, label=x[:, :5].sum(1) > 0)
            table.assign(shop="shop " + table.shop.astype(str)).to_csv(path := Path(scratch, "table.csv"), index=False)
            keys = [f"data.train={path}", "data.holdout=0", f"hydra.run.dir={scratch}/{count}-{width}"]
            costs[count, width] = measure(
                [sys.executable, "-m", "priorloop", "train", "data=files", "logger=none", *keys]
            )
    base = costs.pop((100, 20))
    rows = [
        [f"{count:,} × {width:,}", f"{cost.seconds - base.seconds:.0f}", f"{cost.megabytes - base.megabytes:,.0f}"]
        for (count, width), cost in costs.items()
    ]
    fill_table("table_scale", ["Rows × columns", "Seconds", "Memory (MB)"], rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (accuracy, orders, many_updates, methods, speed, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--data", type=Path, required=True)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for part in options.parts or parts:
            parts[part](options.data)
