"""Whether uncertainty tells Fashion-MNIST from MNIST: `python benchmarks/uncertainty.py FASHION_FOLDER`.

It reads the models that leaderboard.py trained.
"""

import sys
from pathlib import Path

import numpy as np
from common import ROOT, fill_table
from leaderboard import SEEDS, folder_of, summary
from sklearn.metrics import roc_auc_score

import priorloop
from priorloop.data.readers import Request, read_file
from priorloop.reporting.summary import Estimate

ROWS = ("experiment=permuted3", "method=kron", "method=kron_online", "method=gradscale", "method=plain")


def test_images(folder):
    chunks = read_file(next(Path(folder).glob("t10k-images*")), Request(labelled=False))
    return np.concatenate([chunk.features for chunk in chunks])


def main():
    digits, clothes = test_images(ROOT / "src/priorloop/data/mnist"), test_images(sys.argv[1])
    images, is_clothing, table = np.concatenate([digits, clothes]), [0] * len(digits) + [1] * len(clothes), []
    for row in ROWS:
        runs = [priorloop.load(folder_of(row) / f"{seed}/model.ckpt").predict(images) for seed in range(SEEDS)]
        scores = [
            Estimate.of([roc_auc_score(is_clothing, getattr(run, kind)) for run in runs])
            for kind in ("entropy", "epistemic")
        ]
        table.append(
            [f"`{row}`", summary(row, "average_ece").percent(), *(f"{mean:.3f} ± {half:.3f}" for mean, half in scores)]
        )
    fill_table(
        "uncertainty", ["`priorloop train` with", "ECE (%)", "AUROC of `entropy`", "AUROC of `epistemic`"], table
    )


if __name__ == "__main__":
    main()
