import json
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml
from support import PRIORLOOP, QUIET, assert_same_state, fit, refusal, results, settings, spawn

from priorloop.experiment.build import stack_key
from priorloop.experiment.folder import Job
from priorloop.storage.checkpoint import load
from priorloop.sweep.planning import Inspection, plan

SWEEP = ["train", "-m", "hydra.sweep.dir=sweep"]


def stamps():
    return {path.parent.name: path.stat().st_mtime_ns for path in Path("sweep").glob("*/results.json")}


def test_a_sweep_stacks_survives_divergence_logs_and_resumes(digits):
    arguments = [*SWEEP, digits, "epochs=3", "method=plain,gradscale", "lambda=0,1", "lr=1,1e9", "data.validation=0.1"]
    first = spawn(*arguments)
    assert first.returncode == 1
    assert "Dropped 2 of 8 jobs" in first.stdout
    assert "job 1 (method=plain lr=1000000000.0): FAILED: training diverged at step" in first.stdout
    assert "Best on validation data" in first.stdout
    assert first.stdout.count("wandb sync") == 1
    assert first.stderr.startswith("Error: 3 of 6 jobs did not finish")
    assert stamps().keys() == {"0", "2", "4"}
    assert results("sweep/4")["stack_size"] > 1
    alone = fit(digits, "epochs=3", "lambda=1", "lr=1", "data.validation=0.1")
    assert_same_state(load(Path("sweep/4/model.ckpt")), alone, atol=1e-4, rtol=1e-4)
    assert len(pd.read_csv("sweep/summary.csv")) == 3
    assert "FAILED: training diverged" in Path("sweep/report.html").read_text()

    logs = [path.read_bytes() for path in Path("sweep").glob("*/wandb/offline-run-*/*.wandb")]
    assert len(logs) == 3
    assert all(f"{Path.cwd().name}/sweep".encode() in log for log in logs)
    (table,) = Path("sweep/wandb").glob("offline-run-*/files/media/table/*.json")
    assert len(json.loads(table.read_text())["data"]) == 3

    before = stamps()
    Path("sweep/2/results.json").unlink()
    assert spawn(*arguments).stdout.count("already finished") == 2
    assert [job for job, stamp in stamps().items() if stamp != before[job]] == ["2"]
    assert "holds a run with epochs=3" in refusal(*arguments, "epochs=4")


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("lambda=0,2", "lambda=2"),
        ("method=plain,kron samples=1,2", "does not use samples"),
        ("method=plain,kron samples=1,2 hydra/launcher=joblib", "does not use samples"),
        ("lambda=interval(0,1)", "needs hydra/sweeper=optuna"),
        ("seed=range(1000000000)", "10,000 jobs"),
        ("hidden=5,100000000", "GB of memory"),
        ("hydra/sweeper=optuna lambda=interval(0,1)", "Add data.validation"),
    ],
)
def test_one_bad_job_stops_the_sweep_before_any_starts(digits, grid, message):
    assert message in refusal(*SWEEP, digits, *grid.split())
    assert not list(Path().glob("sweep/*/[!.]*"))


def wait_for(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_killed_worker_or_sweep_loses_nothing(digits):
    job = [digits, "method=plain", "epochs=400", "checkpoint_seconds=0.05", "logger=none"]
    arguments = [*SWEEP, *job, "hidden=5,6,7", "hydra.launcher.workers=1"]

    def start(until):
        sweep = subprocess.Popen([*PRIORLOOP, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        wait_for(until)
        return sweep, max(psutil.Process(sweep.pid).children(), key=lambda child: child.memory_info().rss)

    sweep, worker = start(until=Path("sweep/0/model.ckpt").exists)
    worker.terminate()
    assert "job 0 (hidden=5): FAILED: its process was killed" in sweep.communicate(timeout=100)[0]
    assert sweep.returncode == 1
    assert stamps().keys() == {"1", "2"}

    for number in (signal.SIGTERM, signal.SIGKILL):
        reached = load(Path("sweep/0/model.ckpt")).minibatches
        sweep, worker = start(until=lambda reached=reached: load(Path("sweep/0/model.ckpt")).minibatches > reached)
        sweep.send_signal(number)
        errors = sweep.communicate(timeout=100)[1]  # returns once the worker, which shares the pipes, has gone too
        assert ("To resume" in errors) == (number == signal.SIGTERM)
        assert sweep.returncode != 0
        assert "0" not in stamps()
    assert spawn(*arguments).returncode == 0
    assert_same_state(load(Path("sweep/0/model.ckpt")), fit(*job, "hidden=5"))


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_other_launchers_get_the_same_checks_and_summary(digits, launcher):
    run = spawn(*SWEEP, digits, *QUIET, "epochs=1", "method=plain,ewc", "lambda=1,1.0", f"hydra/launcher={launcher}")
    assert run.returncode == 0, run.stderr
    assert pd.read_csv("sweep/summary.csv").method.tolist() == ["plain", "ewc"]
    if launcher == "basic":
        Path("sweep/1/results.json").unlink()
        again = spawn(*run.args[len(PRIORLOOP) :])
        assert "This run has already" not in again.stdout
        assert results("sweep/1")["config"]["method"] == "ewc"


def test_the_slurm_config_composes():
    shown = spawn("train", "hydra/launcher=slurm", "--cfg", "hydra", "-p", "hydra.launcher").stdout
    assert yaml.safe_load(shown)["_target_"].endswith("SlurmLauncher")


def test_optuna_maximises_validation_accuracy_and_resumes(digits):
    search = [
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=4",
        "lr=tag(log,interval(0.001,3))",
    ]
    arguments = [*SWEEP, digits, "method=plain", "data.validation=0.2", *search]
    run = spawn(*arguments, "hydra.sweeper.n_trials=2", "hydra.sweeper.storage=sqlite:///study.db")
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("wandb sync") == 1
    before = stamps()
    run = spawn(*arguments)
    assert run.returncode == 0, run.stderr
    assert stamps().items() > before.items()
    scores = [results(f"sweep/{trial}")["validation_accuracy"] for trial in range(4)]
    assert (
        yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())["best_value"] == max(scores) > min(scores)
    )


def test_stacks_hold_jobs_that_differ_only_in_numbers_and_fit_in_memory():
    grid = [(hidden, floor, seed) for hidden in (5, 6) for floor in (0, 1) for seed in (0, 1)]
    jobs = [
        Job(settings(f"hidden={hidden}", f"lambda={floor}", f"seed={seed}"), Path(f"{hidden}{seed}"), {})
        for hidden, floor, seed in grid
    ]

    def planned(on_gpu, fitting, resumed=()):
        inspections = [
            Inspection(stack_key(job.settings), on_gpu, fitting, 7 if index in resumed else None)
            for index, job in enumerate(jobs)
        ]
        stacks, trainers = plan(list(zip(jobs, inspections, strict=True)), workers=2, stack_size=None)
        return [" ".join(job.folder.name for job in stack) for stack in stacks], trainers

    assert planned(True, 100) == (["50 50 51 51", "60 60 61 61"], 1)
    assert planned(False, 100) == (["50 50", "51 51", "60 60", "61 61"], 2)
    assert planned(True, 3) == (["50 50", "51 51", "60 60", "61 61"], 1)
    assert planned(False, 1)[1] == 1
    assert planned(True, 100, resumed=[0])[0][:2] == ["50", "50 51 51"]
