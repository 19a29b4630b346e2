"""Real signals, a full disk, and two commands in one folder."""

import resource
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import QUIET, assert_same_state, command, refusal, results, spawn, train

from priorloop.experiment.folder import locked
from priorloop.storage.checkpoint import load

# Runs the command line, and has the process signal itself at the nth call of a function.
SIGNALLED = """
import os, pkgutil, sys
from priorloop.cli import main

owner, name, nth, number, *arguments = sys.argv[1:]
owner, calls = pkgutil.resolve_name(owner), []
original = getattr(owner, name)

def signalling(*values, **options):
    calls.append(None)
    if len(calls) == int(nth):
        os.kill(os.getpid(), int(number))
    return original(*values, **options)

setattr(owner, name, signalling)
main(arguments)
"""


def job(digits, method="kron"):
    return [digits, f"method={method}", "epochs=2", "tasks=2", "checkpoint_seconds=0", *QUIET]


def assert_ends_like_an_unbroken_run(overrides, folder="run"):
    unbroken = train(*overrides, folder="unbroken")
    assert_same_state(load(Path(folder, "model.ckpt")), load(Path("unbroken/model.ckpt")))
    assert results(folder) | {"train_seconds": 0} == unbroken | {"train_seconds": 0}
    assert Path(folder, "history.csv").read_bytes() == Path("unbroken/history.csv").read_bytes()
    assert not list(Path(folder).rglob("*partial"))


@pytest.mark.parametrize(
    ("method", "number", "point"),
    [
        ("gradscale", signal.SIGTERM, "priorloop.methods:Learner step 9"),
        ("kron_online", signal.SIGINT, "priorloop.methods:Learner step 4"),
        ("kron", signal.SIGKILL, "priorloop.methods:Momentum finish_task 1"),  # at a task's last step
        ("si", signal.SIGKILL, "os fsync 8"),  # during a save
        ("ewc", signal.SIGKILL, "priorloop.experiment.publish save_results 1"),  # after the last checkpoint
    ],
)
def test_a_signalled_run_resumes_bit_for_bit(digits, method, number, point):
    arguments = [sys.executable, "-c", SIGNALLED, *point.split(), str(int(number)), "train", *job(digits, method)]
    broken = subprocess.run(arguments, capture_output=True, text=True)
    (folder,) = Path("outputs").glob("*/*")
    assert load(folder / "model.ckpt").minibatches >= 3
    assert not (folder / "results.json").exists()
    if number == signal.SIGKILL:
        assert broken.returncode == -number
        train(*job(digits, method), folder=folder)
    else:
        assert broken.returncode == 128 + number
        assert "Traceback" not in broken.stderr
        command(*shlex.split(broken.stderr.splitlines()[-1])[1:])
    assert_ends_like_an_unbroken_run(job(digits, method), folder)


def test_a_full_disk_leaves_the_last_checkpoint_whole(digits):
    overrides = [*job(digits, "plain"), "replay=600", "hidden=4"]

    def fill_the_disk():  # the checkpoint outgrows this once it holds examples
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    broken = spawn("train", *overrides, "hydra.run.dir=run", preexec_fn=fill_the_disk)
    assert broken.returncode == 1
    assert broken.stderr.startswith("Error: ")
    assert "model.ckpt could not be written" in broken.stderr
    assert load(Path("run/model.ckpt")).minibatches == 5
    train(*overrides)
    assert_ends_like_an_unbroken_run(overrides)


def test_a_second_command_in_one_folder_is_refused(digits):
    with locked(Path("run")):
        assert "in use by another command" in refusal("train", *job(digits), "hydra.run.dir=run")
    assert not list(Path().glob("run/[!.]*"))
