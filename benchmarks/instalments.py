"""Small tables in three instalments, against logistic regression: `python benchmarks/instalments.py`."""

import tempfile
from pathlib import Path

import numpy as np
from common import ROOT, fill_table
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from priorloop.experiment.build import load_dataset
from priorloop.experiment.fit import Fit
from priorloop.reporting.summary import Estimate
from priorloop.settings import hydra_session, resolve
from priorloop.settings.arguments import prepare

TABLES, SPLITS = ("digits", "wine", "breast_cancer"), 5


def accuracy(method, train, test, folder):
    """A run that diverges raises."""
    if method is None:
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        return model.fit(train.drop(columns="target"), train.target).score(test.drop(columns="target"), test.target)
    paths = [folder / f"{name}.csv" for name in ("first", "second", "third", "test")]
    parts = [train.iloc[rows] for rows in np.array_split(range(len(train)), 3)]
    for part, path in zip([*parts, test], paths, strict=True):
        part.to_csv(path, index=False)
    files = [f"data.train=[{','.join(map(str, paths[:3]))}]", f"data.test={paths[3]}", "data.label=target"]
    with hydra_session():
        settings = resolve([prepare(each) for each in (f"method={method}", "data=files", *files)])
    (outcome,) = Fit([settings], load_dataset(settings, None)).run()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome.record.accuracy[-1][0]


def main(folder):
    frames = [getattr(datasets, f"load_{name}")(as_frame=True).frame for name in TABLES]
    splits = [
        [train_test_split(frame, test_size=0.3, random_state=seed, stratify=frame.target) for seed in range(SPLITS)]
        for frame in frames
    ]
    methods = ["kron", *sorted(path.stem for path in (ROOT / "conf" / "method").glob("*.yaml") if path.stem != "kron")]
    rows = [
        [
            f"`{method}`" if method else "Logistic regression, all rows at once",
            *(Estimate.of([accuracy(method, *split, folder) for split in table]).percent() for table in splits),
        ]
        for method in [None, *methods]
    ]
    fill_table("instalments", ["Method", *TABLES], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
