"""Trouble with W&B. No test goes online: the server's failures are stubs."""

import os
import socket
from pathlib import Path
from unittest import mock

import pytest
from support import results, spawn, train

from priorloop.reporting import tracking
from priorloop.reporting.tracking import Tracker


@pytest.fixture
def logged_in(monkeypatch):
    """A stand-in for `wandb.init`, whose runs do nothing."""
    init = mock.Mock(side_effect=lambda mode, **_: mock.Mock(offline=mode == "offline", disabled=False))
    monkeypatch.setattr(tracking, "default_mode", lambda: "online")
    monkeypatch.setattr(tracking.wandb, "init", init)
    return init


@pytest.mark.parametrize("stage", ["init", "finish"])
def test_a_sweep_waits_for_a_dead_server_only_once(logged_in, tmp_path, stage):
    start = logged_in.side_effect

    def failing(mode, **options):
        if mode == "online" and stage == "init":
            raise TimeoutError("no answer")
        run = start(mode)
        run.settings.sync_dir = "run-folder"
        run.finish.side_effect = TimeoutError("no answer") if mode == "online" else None
        return run

    logged_in.side_effect = failing
    for job in "abc":
        with Tracker(tmp_path / job, {}, sweep=tmp_path) as tracker:
            assert tracker.run
    assert [call.kwargs["mode"] for call in logged_in.mock_calls].count("online") == 1


def test_an_error_of_our_own_is_not_swallowed(logged_in, tmp_path):
    with pytest.raises(KeyError), Tracker(tmp_path, {}) as tracker:
        tracker.log_history([{"accuracy_1": 0.5}])


@pytest.mark.parametrize("variable", [{"WANDB_BASE_URL": "localhost"}, {"WANDB_API_KEY": "not a key"}])
def test_bad_settings_do_not_fail_a_run(digits, variable):
    run = spawn("train", digits, "epochs=1", "hydra.run.dir=run", env=os.environ | variable)
    assert (run.returncode, "Traceback" in run.stderr) == (0, False)
    assert results("run")["accuracy"]


def test_a_resumed_run_is_uploaded_once_with_time_outs_and_without_the_hosts_name(digits, capsys):
    theirs = Path("run/wandb/offline-run-20250101_000000-abcd1234")
    theirs.mkdir(parents=True)
    for _ in range(2):
        Path("run/results.json").unlink(missing_ok=True)
        train(digits, "epochs=1", "logger=wandb")
    (ours,) = Path("/").glob(capsys.readouterr().out.rpartition("wandb sync /")[2].split()[0])
    assert theirs.exists()
    with Tracker(Path("run"), {}) as tracker:
        chosen = tracker.run.settings
        assert 0 < min(chosen.init_timeout, chosen.finish_timeout) < chosen.init_timeout + chosen.finish_timeout <= 30
        assert chosen.host != socket.gethostname()
    assert not ours.exists()
