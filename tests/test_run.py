"""A run's folder, through the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import log_loss
from support import QUIET, ROOT, assert_same_state, fit, random_batch, refusal, results, spawn, train

from priorloop.reporting import metrics
from priorloop.reporting.transfer import transfer_metrics


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def read_back(run, *question):
    answer = subprocess.run([sys.executable, "-m", "wandb", "leet", *question, run], capture_output=True, check=True)
    return answer.stdout.decode()


def test_the_main_job_on_real_mnist_with_no_account(tmp_path):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("WANDB")}
    environment |= {"HOME": str(tmp_path), "NETRC": str(tmp_path / "absent"), "WANDB_BASE_URL": "http://127.0.0.1:9"}
    arguments = [sys.executable, ROOT / "src/train.py", "method=gradscale", "lambda=0.3", "epochs=1"]
    run = subprocess.run(
        arguments, capture_output=True, text=True, env=environment, stdin=subprocess.DEVNULL, check=True
    )
    assert "wandb sync" in run.stdout
    assert "720/720" in run.stderr
    (folder,) = Path("outputs").glob("*/*")
    outcome, history = results(folder), pd.read_csv(folder / "history.csv")

    accuracy = np.array(outcome["accuracy"])
    assert accuracy[-1].min() > 0.85
    assert 0 < accuracy[0, 1:].min() <= accuracy[0, 1:].max() < 0.3
    assert f"{accuracy[-1].mean():.2%}" in run.stdout
    assert history.step.is_monotonic_increasing
    assert history.set_index("step").filter(like="accuracy_").loc[[240, 480, 720]].to_numpy() == pytest.approx(accuracy)
    costs = history.dropna(subset="cost")
    assert costs.cost.to_numpy() == pytest.approx(costs.filter(like="_term").sum(axis=1).to_numpy())
    for name in ("accuracy", "cost", "weights", "matrix", "sigma"):
        assert np.asarray(Image.open(folder / "figures" / f"{name}.png")).std() > 10

    (offline,) = folder.glob("wandb/offline-run-*")
    summary = read_back(offline, "summary")
    assert str(outcome["average_accuracy"])[:8] in summary
    assert "figures/accuracy" in summary
    assert str(accuracy[1, 0]) in read_back(offline, "history", "--keys", "accuracy_1")


@pytest.mark.parametrize(
    "shape", ["hidden=[]", "scenario=single", "scenario=split_task", "tasks=12", "method=conjugate"]
)
def test_other_shapes_of_run_write_their_files(digits, shape):
    outcome = train(digits, shape, "data.validation=0.1")
    tasks = outcome["config"].get("tasks", 1)
    assert np.shape(outcome["accuracy"]) == (tasks, tasks)
    assert len(outcome["nll"]) == len(outcome["ece"]) == tasks
    assert abs(outcome["validation_accuracy"] - outcome["average_accuracy"]) < 0.15
    assert len(list(Path("run/figures").iterdir())) >= 4


def test_a_used_folder_is_skipped_or_refused_and_never_changed(wine):
    job = ["method=plain", "epochs=2", "data=files", "data.train=a.csv"]
    first, before = train(*job), contents("run")
    assert train(*job, "trainer.accelerator=cpu") == first
    assert "holds a run with epochs=2, not 3" in refusal("train", *job, "epochs=3", "hydra.run.dir=run")
    wine[:50].to_csv("a.csv", index=False)
    assert "before a.csv changed" in refusal("train", *job, "hydra.run.dir=run")
    assert contents("run") == before


@pytest.mark.parametrize("name", ["history.csv", "settings.json", "model.ckpt", "results.json"])
def test_a_users_file_is_never_overwritten(digits, name):
    Path(name).write_text("[]")
    assert f"already has a {name}" in refusal("train", digits, "hydra.run.dir=.")
    assert contents(".") == {Path(name): b"[]"}


@pytest.mark.parametrize("job", [["lr=1e9"], ["method=plain", "activation=relu", "lr=1000"]])
def test_a_diverged_run_names_the_step_and_frees_its_folder(digits, job):
    message = refusal("train", digits, *job, *QUIET, "checkpoint_seconds=0", "hydra.run.dir=run")
    assert "diverged at step 2. Try a smaller lr" in message
    assert not Path("run/results.json").exists()
    assert train(digits, "epochs=1")["config"]["epochs"] == 1


def test_a_method_from_outside_the_package(digits):
    example = ROOT / "examples" / "new_method"
    job = ["train", "--config-dir", example, "method=mas", digits, "batch_size=20", "logger=none", "-m", "lambda=0,0.1"]
    run = spawn(*job, "hydra.sweep.dir=sweep", env=os.environ | {"PYTHONPATH": str(example)})
    assert run.returncode == 0, run.stderr
    assert results("sweep/1")["forgetting"] < results("sweep/0")["forgetting"] - 0.1


def test_transfer_metrics_by_hand():
    found = transfer_metrics([0.1, 0.1, 0.2], [[0.9, 0.2, 0.1], [0.95, 0.8, 0.5], [0.6, 0.7, 1.0]])
    expected = {
        "average_accuracy": 2.3 / 3,
        "average_incremental_accuracy": (0.9 + 1.75 / 2 + 2.3 / 3) / 3,
        "plasticity": 0.9,
        "forgetting": 0.225,
        "backward_transfer": -0.2,
        "forward_transfer": 0.2,
    }
    assert found == pytest.approx(expected)
    assert json.dumps(transfer_metrics([0.1], [[0.9]])["forgetting"]) == "null"


def test_accuracy_nll_and_ece_match_their_definitions():
    batches = [random_batch(6, 3, size, seed=size) for size in (400, 90)]
    batches[1].targets[:, :, 0] = 0  # a class that the model lacks

    def model(inputs):
        return 2 * inputs[:, :6].reshape(1, 3, 2, -1)

    logits = torch.cat([model(batch.inputs) for batch in batches], 3)[0]
    targets = torch.cat([batch.targets for batch in batches], 2)[0].T.numpy()
    known, p = targets.any(1), logits.softmax(0).mean(1).T.numpy()
    right, bins = targets[range(490), p.argmax(1)], (p.max(1) * 15).astype(int)
    ece = sum(abs((right - p.max(1))[bins == each].sum()) for each in range(15)) / 490
    assert metrics.nll_and_ece(model, batches)[:, 0].tolist() == pytest.approx(
        [log_loss(targets[known], p[known]), ece], rel=1e-4
    )
    assert metrics.accuracy(model, batches).item() == pytest.approx(targets[range(490), logits[:, 0].argmax(0)].mean())


@pytest.mark.parametrize(("choice", "count"), [("auto", 5), (1, 1), (7, 7), (1000, 60)])
def test_evaluations_sets_the_points_on_a_curve_and_changes_nothing_else(digits, choice, count):
    job = [digits, "method=plain", "epochs=20", "tasks=2"]
    checkpoint = fit(*job, f"evaluations={choice}")
    assert sum("accuracy_1" in row for row in checkpoint.record.history) == 1 + 2 * count
    assert_same_state(checkpoint, fit(*job, evaluate=False))
