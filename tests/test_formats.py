"""Stored files: those of every released format open, and no others can do harm."""

import json
import shutil
from pathlib import Path

import modules
import numpy as np
import pandas as pd
import pytest
import torch
from support import ROOT, command, refusal, train

import priorloop
from priorloop.storage.results import load_results

STORED = ROOT / "tests" / "stored"
CHECKPOINT = STORED / "format1" / "kron" / "model.ckpt"
PREDICT = ["predict", "checkpoint=bad.ckpt", f"input={STORED / 'flowers.csv'}", "output=out.csv"]
NEVER_STORED = {"module": ["model._target_=modules.of_flowers"], "text": [f"encoder={STORED / 'encoder'}"]}


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("format*/*/")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_a_stored_run_predicts_the_same_and_learns_on(folder, monkeypatch):
    monkeypatch.setattr("priorloop.data.pretrained.loading._precision", lambda device: torch.float32)
    stored, again = load_results(folder), NEVER_STORED.get(folder.name, [])
    rows = STORED / stored["config"]["data"]["train"][0]
    command("predict", f"checkpoint={folder / 'model.ckpt'}", f"input={rows}", "output=out.csv", *again)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.read_csv(folder / "predictions.csv"), atol=2e-3)

    test = [f"data.test={rows}"] * bool(stored["config"]["data"]["test"])
    outcome = train(
        f"init={folder / 'model.ckpt'}", "data=files", f"data.train={rows}", "data.allow=repeats", *test, *again
    )
    assert "prequential" in stored or outcome["initial_accuracy"] == stored["accuracy"][-1]
    assert outcome["average_accuracy"] > stored["average_accuracy"] - 0.2


def test_a_stored_prior_of_a_users_loop_learns_on():
    stored, table = torch.load(STORED / "format2" / "own_loop.pt"), pd.read_csv(STORED / "flowers.csv")
    (module := modules.of_flowers()).load_state_dict(stored["module"])
    (recursion := priorloop.PriorRecursion(module)).load_state_dict(stored["prior"])
    recursion.begin_task([(torch.tensor(table.iloc[:, :3].to_numpy()).float(), torch.arange(len(table)) % 3)])
    torch.testing.assert_close(recursion.state_dict()["state"], stored["prior"]["state"], rtol=0, atol=0)
    recursion.end_task()
    assert recursion.state_dict()["state"]["network.count"].item() == 2 * len(table)


def test_stored_results_are_reported():
    command("report", STORED, "--output", ".")
    expected = [json.loads(path.read_text())["average_accuracy"] for path in STORED.rglob("results.json")]
    np.testing.assert_allclose(sorted(pd.read_csv("summary.csv").average_accuracy_mean), sorted(expected))


def test_newer_or_damaged_results_are_refused():
    shutil.copytree(CHECKPOINT.parent, "run")
    path = Path("run/results.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert "format 99" in refusal("report", "run")
    path.write_text(path.read_text()[:100])
    assert "results.json is damaged" in refusal("report", "run")


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped bit", "text"])
def test_a_damaged_checkpoint_is_refused(damage):
    whole = CHECKPOINT.read_bytes()
    at = whole.index(torch.load(CHECKPOINT)["state_dict"]["network.theta"].numpy().tobytes())
    flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    Path("bad.ckpt").write_bytes(
        {"empty": b"", "truncated": whole[:-200], "flipped bit": flipped, "text": b"a,b\n"}[damage]
    )
    assert "bad.ckpt is damaged" in refusal(*PREDICT)
    assert "bad.ckpt is damaged" in refusal("train", "init=bad.ckpt")


class Bomb:
    def __reduce__(self):
        return Path("ran").touch, ()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.update(format_version=99), "Upgrade priorloop"),
        (lambda content: content.update(finished=False), "has not finished"),
        (lambda content: content.update(heads=Bomb()), "damaged"),
        (lambda content: content["network"].update(kind="os.system"), "damaged"),
        (lambda content: content["network"].update(hidden=[10**6, 10**6]), "damaged"),
        (lambda content: content["state_dict"].pop("network.count"), "damaged"),
        (lambda content: content["config"].update(method="../experiment/table1"), "damaged"),
        (lambda content: content["config"].update(lr="${oc.env:HOME}"), "damaged"),
    ],
)
def test_a_checkpoint_is_only_ever_data(change, message):
    content = torch.load(CHECKPOINT)
    change(content)
    torch.save(content, "bad.ckpt")
    assert message in (refused := refusal(*PREDICT))
    assert "bad.ckpt" in refused
    assert not Path("ran").exists()
