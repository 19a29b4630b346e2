"""The class-incremental protocol, and what a researcher reads from a run."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import QUIET, ROOT, fit, refusal, results, spawn, stack_of, train

import priorloop

SPLIT = ["method=plain", "scenario=split_class", "epochs=1"]


def classes_by_task(*overrides):
    stream = stack_of(overrides).stream
    return [sorted(set(stream.scenario.dataset.labels[task.split.train].tolist())) for task in stream.tasks]


def test_the_class_order_is_natural_shuffled_by_the_seed_or_listed(digits):
    job = [*SPLIT, digits, "tasks=3"]
    assert classes_by_task(*job) == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert classes_by_task(*job, "class_order=[9,0,8,1,7,2,6,3,5,4]") == [[0, 1, 8, 9], [2, 6, 7], [3, 4, 5]]
    first, again, other = (classes_by_task(*job, "class_order=shuffled", f"seed={seed}") for seed in (1, 1, 2))
    assert first == again != other
    assert sorted(np.concatenate(other)) == list(range(10))
    assert "once. See: 9" in refusal("train", *job, "class_order=[0,1,2,3,4,5,6,7,8]")
    assert "does not use class_order" in refusal("train", "class_order=shuffled")


def test_named_classes_are_listed_by_name_or_number(wine):
    job = [*SPLIT, "data=files", "data.train=a.csv", "tasks=3"]
    assert classes_by_task(*job, "class_order=[grignolino,barbera,barolo]") == [[2], [0], [1]]
    assert classes_by_task(*job, "class_order=[2,0,1]") == [[2], [0], [1]]


def test_shared_outputs_follow_the_order(digits):
    job = ["method=plain", "scenario=split_domain", digits, "tasks=2", "class_order=[9,0,8,1,7,2,6,3,5,4]"]
    dataset = stack_of(job).stream.scenario.dataset
    digit = stack_of([*SPLIT, digits]).stream.scenario.dataset.labels
    assert dataset.schema.classes == ["9|2", "0|6", "8|3", "1|5", "7|4"]
    assert all(str(each) in dataset.schema.classes[label] for each, label in zip(digit.tolist(), dataset.labels))  # noqa: B905


@pytest.mark.parametrize("scenario", ["split_class", "permuted"])
def test_a_memory_of_fixed_size_is_shared_evenly(digits, scenario):
    job = ["method=plain", f"scenario={scenario}", "tasks=5", digits, "epochs=30", "lr=1"]
    run = stack_of([*job, "replay_total=100"])
    (kept,) = run.run()
    inputs, labels = kept.replay
    assert labels.bincount().tolist() == [10] * 10
    for task in run.stream.tasks:
        own = task.view(run.stream.scenario.dataset.inputs[task.split.train][None])[0]
        assert (torch.cdist(inputs, own, p=1).amin(1) == 0).sum() == 20
    assert np.mean(kept.record.accuracy[-1]) > np.mean(fit(*job).record.accuracy[-1]) + 0.05
    assert "Set one of them to 0" in refusal("train", *job, "replay=5", "replay_total=5")


def test_nothing_transfers_forward_to_classes_that_are_shut_out(digits):
    assert train(*SPLIT, digits)["forward_transfer"] is None
    assert train(*SPLIT, "scenario=split_task", digits, folder="heads")["forward_transfer"] is not None


def test_a_sweep_from_python_gives_data_frames(digits, capsys):
    found = priorloop.run(*SPLIT, digits, "class_order=shuffled", "seed=0,1", "lr=1,2", "logger=none", folder="sweep")
    assert "The report is" in capsys.readouterr().out
    assert found.runs[["lr", "seed"]].values.tolist() == [[1, 0], [2, 0], [1, 1], [2, 1]]
    alone = train(*SPLIT, digits, "class_order=shuffled", "seed=1", "lr=2")
    np.testing.assert_allclose(results("sweep/3")["accuracy"], alone["accuracy"])
    learnt = found.accuracy.query("task <= after").groupby(["run", "after"]).accuracy.mean()
    np.testing.assert_allclose(learnt.groupby("run").mean(), found.runs.average_incremental_accuracy)
    np.testing.assert_allclose(found.summary.average_accuracy_mean, found.runs.groupby("lr").average_accuracy.mean())
    assert found.history.query("run == 3").accuracy_5.iloc[-1] == alone["accuracy"][-1][-1]
    assert found.runs.state_megabytes.tolist() == [4 * (65 * 50 + 51 * 10) / 1e6] * 4
    with pytest.raises(priorloop.PriorloopError, match=r"^there is no key lamda\. Did you mean lambda\?$"):
        priorloop.run("lamda=1")
    with pytest.raises(priorloop.PriorloopError, match="interpolation"):
        priorloop.run("hydra.run.dir=runs/${method}")


def test_an_outside_methods_edits_and_errors_are_traced(digits):
    shutil.copytree(ROOT / "examples" / "new_method", "own")
    job = ["train", "--config-dir", "own", *QUIET, digits, "method=mas", "epochs=1"]
    environment, code = os.environ | {"PYTHONPATH": "own"}, Path("own/mas.py")
    assert spawn(*job, "hydra.run.dir=run", env=environment).returncode == 0
    code.write_text(code.read_text().replace("trace.logits), trace", "trace.logit), trace"))
    assert "before the code of mas.MemoryAwarePrior changed" in spawn(*job, "hydra.run.dir=run", env=environment).stderr
    assert "mas.py, line 15: AttributeError" in spawn(*job, "-m", "hydra.sweep.dir=sweep", env=environment).stdout


def test_an_edit_to_a_file_that_a_module_imports_is_refused(digits, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("outer.py").write_text("from inner import net\ndef build(): return net()")
    Path("inner.py").write_text(
        "from torch import nn\ndef net(): return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))"
    )
    job = [digits, "method=plain", "epochs=1", "tasks=1", "model._target_=outer.build"]
    assert train(*job) == train(*job)
    Path("inner.py").write_text(Path("inner.py").read_text().replace("10)", "10, bias=False)"))
    assert "before the code of outer.build changed" in refusal("train", *QUIET, *job, "hydra.run.dir=run")


def test_the_posterior_can_be_read():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)))
    layer = priorloop.train(x, x[0] > 0, hidden=4, prior_precision=5).posterior()["layer2"]
    precision = torch.kron(layer["output_factor"], layer["input_factor"]) + 5 * torch.eye(10)
    torch.testing.assert_close(layer["sd"].flatten(), precision.inverse().diagonal().sqrt())
    assert priorloop.train(x, x[0] > 0, "plain").posterior()["layer1"].keys() == {"mean"}

    # A table is filtered, and an image's features are summed. Each shrinks its prior variance of 1 with the data.
    for rows in (x, x.to_numpy()[:, None]):
        model = priorloop.train(rows, x[0] > 0, "conjugate", hidden=6, prior_precision=1)
        (layer,), network = model.posterior().values(), model._checkpoint.build_network()
        schema = model._checkpoint.schema
        chunk = priorloop.api._read(rows, None, schema, options := priorloop.api.Options())
        h = network.hidden(schema.encoder.encode(schema.encoder.read(chunk, options)).T[None])[0].double()
        y = torch.tensor(np.array([x[0] > 0, x[0] <= 0]))[[1, 0] if model.classes[1] else [0, 1]].double()
        exact = (h @ h.T + torch.eye(len(h))).inverse()
        noise = (80 - (y @ h.T @ exact * (y @ h.T)).sum()) / 160
        torch.testing.assert_close(layer["covariance"], noise * exact, rtol=1e-3, atol=1e-7)
