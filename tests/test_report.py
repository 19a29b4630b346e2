import json
import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats
from support import ROOT, command, refusal

from priorloop.reporting.summary import t_quantile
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


@pytest.mark.parametrize("degrees", [1, 2, 9, 200])
def test_t_quantile_matches_scipy(degrees):
    assert t_quantile(degrees) == pytest.approx(stats.t.ppf(0.975, degrees))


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
