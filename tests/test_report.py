import json
import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats
from support import ROOT, command, refusal

import priorloop
from priorloop.reporting import charts
from priorloop.reporting.summary import Summary
from priorloop.reporting.workspace import build_workspace

STORED = ROOT / "tests" / "stored" / "format1" / "kron"


def fake_run(name, test, validation=None, **config):
    shutil.copytree(STORED, f"runs/{name}")
    results = json.loads((STORED / "results.json").read_text())
    results["config"] |= config
    results |= {"average_accuracy": test, "validation_accuracy": validation}
    Path(f"runs/{name}/results.json").write_text(json.dumps(results))


def report(capsys):
    command("report", "runs")
    return capsys.readouterr().out, pd.read_csv("runs/summary.csv")


@pytest.mark.parametrize(
    ("runner_up", "sureness"), [([0.70, 0.711, 0.72], "more than noise"), ([0.9, 0.6, 0.8], "within noise")]
)
def test_the_best_is_chosen_on_validation_data_alone(capsys, runner_up, sureness):
    tests = [0.5, 0.6, 0.55]
    for seed in range(3):
        fake_run(f"a{seed}", 0.99, runner_up[seed], seed=seed, lr=1)
        fake_run(f"b{seed}", tests[seed], 0.8 + seed / 100, seed=seed, lr=2)
    fake_run("b0_again", 0.5, 0.8, seed=0, lr=2)
    printed, summary = report(capsys)
    assert "Best on validation data: lr=2" in printed
    assert sureness in printed
    best = summary.iloc[0]
    assert (best.lr, best.seeds) == (2, 3)
    assert best.average_accuracy_mean + best.average_accuracy_ci95 == pytest.approx(
        stats.ttest_1samp(tests, 0).confidence_interval().high
    )


@pytest.mark.parametrize(
    ("second", "message"), [({"lr": 2}, "data.validation=0.1"), ({"validation": 0.9, "tasks": 7}, "different tasks")]
)
def test_no_ranking_without_comparable_validation_data(capsys, second, message):
    fake_run("a", 0.5, 0.5)
    fake_run("b", 0.6, **second)
    printed, _ = report(capsys)
    assert message in printed
    assert "Best" not in printed


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser_keeps_users_text_as_text(capsys, tmp_path):
    hostile = "=<script>document.title='ran'</script><img src=x>$\\x{$"
    fake_run("a", 0.5, 0.5, note=hostile)
    fake_run("b", 0.6, 0.6, note="plain")
    assert report(capsys)[1].note.tolist() == ["plain", f"'{hostile}"]
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--dump-dom",
    ]
    flags += [
        f"--user-data-dir={tmp_path / 'profile'}",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    page = subprocess.run(
        ["chromium", *flags, (tmp_path / "runs/report.html").as_uri()], capture_output=True, text=True, timeout=100
    ).stdout
    assert "<title>priorloop report</title>" in page
    assert "&lt;script&gt;document.title" in page
    assert "<script" not in page
    assert page.count("<img") == page.count('src="data:image/png') == 2


def test_a_setting_that_lost_seeds_cannot_win(capsys):
    fake_run("lucky", 0.9, 0.9, lr=9)
    for seed in range(2):
        fake_run(f"steady{seed}", 0.8, 0.8, lr=1, seed=seed)
    assert "Best on validation data: lr=1" in report(capsys)[0]
    Path("runs/summary.csv").write_text("mine")
    assert "not a priorloop report" in refusal("report", "runs")


def test_keys_that_were_searched_together_are_all_named(capsys):
    fake_run("a", 0.5, 0.5, lr=1, damping=1)
    fake_run("b", 0.6, 0.6, lr=2, damping=2)
    assert {"lr", "damping"} <= set(report(capsys)[1])


def test_a_folder_with_no_runs_is_refused():
    assert "no finished run" in refusal("report", ".")


def test_the_workspace_serialises_offline_and_saving_needs_a_login():
    spec = build_workspace("team", "priorloop", 2, ["lambda"])._to_model().spec.model_dump_json()
    assert all(name in spec for name in ("accuracy_2", "lambda", "plasticity", "backward_transfer"))
    assert "wandb login" in refusal("workspace", "team")


def test_a_key_that_is_off_is_named_beside_one_that_is_on(capsys):
    fake_run("off", 0.5, replay_total=0)
    fake_run("on", 0.6, replay_total=200)
    assert sorted(report(capsys)[1].replay_total) == [0, 200]
    assert sorted(priorloop.Results("runs").runs.replay_total) == [0, 200]


def test_the_ceiling_is_ranked_apart(capsys):
    fake_run("all", 0.99, 0.99, method="joint")
    fake_run("some", 0.8, 0.8)
    printed, summary = report(capsys)
    assert "Best on validation data: method=kron" in printed
    assert "ranked apart, is method=joint, at 99.00%" in printed
    assert summary.method.tolist() == ["kron", "joint"]


def test_a_stacks_time_is_shared_and_has_no_interval(capsys):
    for seed in range(2):
        fake_run(seed, 0.5, seed=seed)
        path = Path(f"runs/{seed}/results.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"stack_size": 2, "train_seconds": 6}))
    (row,) = report(capsys)[1].itertuples()
    assert row.train_seconds_mean == 3
    assert pd.isna(row.train_seconds_ci95)


def test_the_leading_figure_is_accuracy_against_tasks_with_a_band(capsys):
    for seed, matrix in enumerate([[[0.9, 0], [0.7, 0.9]], [[0.9, 0], [0.72, 0.9]]]):
        fake_run(seed, 0.5, seed=seed)
        path = Path(f"runs/{seed}/results.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"accuracy": matrix}))
    report(capsys)
    (axes,) = charts.tasks(Summary(Path("runs").glob("[01]"))).axes
    assert axes.lines[0].get_ydata().tolist() == pytest.approx([90, 80.5])
    low = stats.ttest_1samp([80, 81], 0).confidence_interval().low
    assert axes.collections[0].get_paths()[0].vertices[:, 1].min() == pytest.approx(low)
    page = Path("runs/report.html").read_text()
    assert page.index("Accuracy against tasks learnt") < page.index("<table")
    assert Path("runs/report_figures/tasks.pdf").read_bytes().startswith(b"%PDF")
    report(capsys)
    Path("runs/report_figures/tasks.pdf").write_bytes(b"%PDF, edited for the paper")
    assert "not a priorloop figure" in refusal("report", "runs")
    Path("runs/report_figures/tasks.pdf").unlink()
    drawn = Path("runs/report_figures/tasks.png")
    drawn.write_bytes(bytes(200) + drawn.read_bytes())  # as in a document that holds our figure
    assert "not a priorloop figure" in refusal("report", "runs")
