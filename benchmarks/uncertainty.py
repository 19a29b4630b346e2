"""Whether uncertainty tells other images from MNIST's: `python benchmarks/uncertainty.py FASHION_FOLDER OMNIGLOT.zip`.

It reads the models that leaderboard.py trained.
"""

import sys
import zipfile
from pathlib import Path

import numpy as np
from common import ROOT, fill_table
from leaderboard import SEEDS, folder_of, runs_of
from PIL import Image
from sklearn.metrics import roc_auc_score

import priorloop
from priorloop.data.readers import Request, read_file
from priorloop.reporting.summary import Estimate

ROWS = ("experiment=permuted3", "method=kron", "method=kron_online", "method=gradscale", "method=plain")
KINDS = ("entropy", "epistemic")


def test_images(folder):
    chunks = read_file(next(Path(folder).glob("t10k-images*")), Request(labelled=False))
    return np.concatenate([chunk.features for chunk in chunks])


def omniglot(archive):
    """Other alphabets' letters (Lake et al. 2015), white on black at MNIST's size."""
    with zipfile.ZipFile(archive) as files:
        letters = (Image.open(files.open(name)) for name in files.namelist() if name.endswith(".png"))
        return 255 - np.stack([each.convert("L").resize((28, 28), Image.Resampling.LANCZOS) for each in letters])


def main():
    digits, table = test_images(ROOT / "src/priorloop/data/mnist"), []
    others = {"Fashion": test_images(sys.argv[1]), "Omniglot": omniglot(sys.argv[2])}
    for row in ROWS:
        models = [priorloop.load(folder_of(row) / f"{seed}/model.ckpt") for seed in range(SEEDS)]
        table.append([f"`{row}`", Estimate.of([each["average_ece"] for each in runs_of(row)]).percent()])
        for images in others.values():
            runs = [model.predict(np.concatenate([digits, images])) for model in models]
            for kind in KINDS:
                areas = [roc_auc_score([0] * len(digits) + [1] * len(images), getattr(run, kind)) for run in runs]
                table[-1].append("{:.3f} ± {:.3f}".format(*Estimate.of(areas)))
    header = [f"{name}: `{kind}`" for name in others for kind in KINDS]
    fill_table("uncertainty", ["`priorloop train` with", "ECE (%)", *header], table)


if __name__ == "__main__":
    main()
