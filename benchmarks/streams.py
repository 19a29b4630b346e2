"""Test-then-train, beside River: `python benchmarks/streams.py --data FOLDER --peers PYTHON [PART...]`.

The folder holds elec2, weather, outdoor and sea, each as a .csv.gz file with a `label`. Everything runs on one thread.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import psutil
import torch
from common import ROOT, fill_table
from sklearn import datasets
from sklearn.linear_model import SGDClassifier
from threadpoolctl import threadpool_limits

from priorloop import Classifier
from priorloop.experiment.prequential import Prequential
from priorloop.reporting.summary import Estimate
from priorloop.settings.keywords import resolve_keywords

STREAMS, SEEDS = ("elec2", "weather", "outdoor", "sea"), 3


def river(options, stream, model, rows=10**9):
    command = [
        options.peers,
        ROOT / "benchmarks" / "river_peer.py",
        options.data / f"{stream}.csv.gz",
        model,
        str(rows),
    ]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def prequential(path, **keys):
    keys = {"data": "files", "data.train": str(path), "scenario": "prequential", **keys}
    outcome = Prequential(resolve_keywords(keys, None, None)).run()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome.record.scores["prequential"]


def accuracy(options):
    rows = []
    for stream in STREAMS:
        path = options.data / f"{stream}.csv.gz"
        drifting = [prequential(path, method="conjugate", drift=True, seed=seed) for seed in range(SEEDS)]
        others = [prequential(path, method="conjugate")["accuracy"], river(options, stream, "arf")["accuracy"]]
        others += [None if stream == "outdoor" else river(options, stream, "alma")["accuracy"]]  # it takes two classes
        others += [drifting[0]["repeat_last_label"], drifting[0]["majority"]]
        ours = Estimate.of([each["accuracy"] for each in drifting]).percent()
        rows.append(
            [
                stream,
                f"**{ours}**",
                f"{drifting[0]['nll']:.3f}",
                *(f"{100 * each:.1f}" if each else "" for each in others),
            ]
        )
    header = ["Stream", "`drift=true`", "Its NLL", "No drift", "River's ARF", "River's ALMA", "Last label", "Majority"]
    fill_table("streams", header, rows)


def minibatches(options):
    rows = []
    for size in (50, 500):
        for method in ("conjugate", "kron_online", "kron"):
            cells = []
            for stream in STREAMS:
                path = options.data / f"{stream}.csv.gz"
                pair = [prequential(path, method=method, batch_size=size, drift=drift) for drift in (True, False)]
                cells.append(" / ".join(f"{100 * each['accuracy']:.1f}" for each in pair))
            rows.append([str(size), f"`{method}`", *cells])
    fill_table("stream_minibatches", ["Minibatch", "Method", *STREAMS], rows)


def read(options, stream):
    table = pd.read_csv(options.data / f"{stream}.csv.gz")
    return table.drop(columns="label").to_numpy(), table.label.to_numpy()


def predict_and_learn(model, x, y, size, start=0):
    """The accuracy, and the seconds a row, from row `start` on. The model has learnt those before it."""
    right, started = 0, time.process_time()
    for rows in (slice(at, at + size) for at in range(start, len(y), size)):
        right += np.count_nonzero(model.predict(x[rows]) == y[rows])
        model.partial_fit(x[rows], y[rows])
    return right / (len(y) - start), (time.process_time() - started) / (len(y) - start)


def steady(options):
    """Shuffled, nothing drifts."""
    tables = {"digits": datasets.load_digits(return_X_y=True)} | {
        name: read(options, name) for name in ("weather", "elec2")
    }
    rows = []
    for method, size in (("conjugate", 1), ("conjugate", 100), ("kron_online", 100), ("kron", 300)):
        costs = []
        for x, y in tables.values():
            gaps = []
            for seed in range(SEEDS):
                order = np.random.default_rng(seed).permutation(len(y))[:6000]
                steps = (
                    {"min_steps": 100} if method == "kron" else {"batch_size": 50} if method == "kron_online" else {}
                )
                models = [Classifier(method, drift=drift, random_state=seed, **steps) for drift in (True, False)]
                started = [model.partial_fit(x[order[:300]], y[order[:300]]) for model in models]
                with_drift, without = (predict_and_learn(model, x[order], y[order], size, 300)[0] for model in started)
                gaps.append(with_drift - without)
            costs.append(Estimate.of(gaps).percent())
        rows.append([f"`{method}`", str(size), *costs])
    fill_table("stream_steady", ["Method", "Rows a call", *tables], rows)


def speed(options):
    rows = []
    for stream in STREAMS:
        x, y = read(options, stream)
        rounds = []
        for _ in range(3):
            sgd = SGDClassifier("log_loss").partial_fit(x[:1], y[:1], classes=np.unique(y))
            single, batched = (Classifier(drift=True).partial_fit(x[:size], y[:size]) for size in (1, 250))
            rounds.append(
                [
                    predict_and_learn(single, x[:4000], y[:4000], 1, start=1)[1],
                    predict_and_learn(batched, x[:20_000], y[:20_000], 250, start=250)[1],
                    predict_and_learn(sgd, x[:100], y[:100], 1)[1],
                    river(options, stream, "arf", 4000)["seconds"],
                ]
            )
        single, batched, sgd, arf = (1e6 * median(each) for each in zip(*rounds, strict=True))
        ratios = [f"{sgd / single:.1f}×", f"{arf / single:.2f}×", f"{arf / batched:.1f}×"]
        rows.append([stream, *(f"{each:,.0f}" for each in (single, batched, sgd, arf)), *ratios])
    header = [
        "Stream",
        "A row",
        "In 250s",
        "`SGDClassifier`",
        "ARF",
        "A row against SGD",
        "against ARF",
        "250s against ARF",
    ]
    fill_table("stream_speed", header, rows)


def million(options):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(1_000_000, 8))
    y = (x[:, 0] * x[:, 1] + x[:, 2] > generator.logistic(size=len(x))).astype(int)
    rows = []
    for drift in (False, True):
        model, marks = Classifier(drift=drift), []
        for row in range(len(y)):
            if row % 100_000 == 0:
                marks.append((time.process_time(), psutil.Process().memory_info().rss))
            model.partial_fit(x[row : row + 1], y[row : row + 1])
        (_, (start, held), (end, _), *_, (last_start, _), (last_end, last_held)) = marks
        found = model.predict_proba(x[:1000])
        gap = "" if drift else f"{np.abs(found - Classifier().fit(x, y).predict_proba(x[:1000])).max():.0e}"
        growth = [f"{(last_end - last_start) / (end - start):.2f}×", f"{(last_held - held) / 1e6:+.1f}"]
        rows.append([str(drift).lower(), *growth, "Yes" if np.isfinite(found).all() else "No", gap])
    header = ["`drift`", "Time, late to early", "Memory gained (MB)", "Finite", "Largest gap from one `fit`"]
    fill_table("stream_million", header, rows)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (accuracy, minibatches, steady, speed, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers", required=True, help="a Python that has benchmarks/peers.txt")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for part in arguments.parts or parts:
            parts[part](arguments)
