"""Busy, small and odd machines. What cannot be had here (a broken GPU, a container, Slurm) is a stub."""

import os
import resource
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import QUIET, ROOT, fit, refusal, results, settings, spawn, stack_of, train

from priorloop import devices, machine
from priorloop.experiment.folder import Job
from priorloop.methods import Learner
from priorloop.settings.arguments import prepare
from priorloop.sweep import slurm
from priorloop.sweep.planning import Inspection, plan
from priorloop.sweep.scheduler import Scheduler


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(stat.S_IRWXU)


@pytest.mark.parametrize(
    ("hidden", "requested", "expected"), [("50", None, 1), ("[2000,2000]", None, 3), ("50", "4", 4)]
)
def test_threads_follow_the_work_and_the_cores_unless_the_user_chose(digits, monkeypatch, hidden, requested, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", requested or "")
    monkeypatch.setattr(machine, "cores", lambda: 3)
    counts, seen, step = [4], set(), Learner.step
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    monkeypatch.setattr(Learner, "step", lambda *arguments: seen.add(counts[-1]) or step(*arguments))
    fit(digits, "method=plain", f"hidden={hidden}", "epochs=1", "tasks=1", evaluate=False)
    assert (seen, counts[-1]) == ({expected}, 4)


def test_a_gpu_that_torch_cannot_use(digits, monkeypatch, capsys):
    def fail():
        raise RuntimeError("The NVIDIA driver on your system is too old.\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", fail)
    devices._trouble_with_gpu.cache_clear()
    assert train(digits, "epochs=1")["device"] == "cpu"
    assert capsys.readouterr().out.count("Training on the CPU, since torch cannot use GPU 0") == 1
    assert train(digits, "epochs=1", "trainer.accelerator=cpu", folder="cpu")["device"] == "cpu"
    assert "GPU" not in capsys.readouterr().out
    assert "cannot use GPU 0" in refusal("train", digits, "trainer.accelerator=gpu")


def test_a_working_gpu_learns_what_the_cpu_does(digits):
    if not (torch.version.cuda and shutil.which("nvidia-smi")):
        pytest.skip("there is no CUDA GPU")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": os.environ["TESTED_GPUS"]}
    assert spawn("train", digits, "method=kron", *QUIET, "hydra.run.dir=auto", env=environment).returncode == 0
    expected = train(digits, "method=kron")["average_accuracy"]
    assert results("auto")["average_accuracy"] == pytest.approx(expected, abs=0.03)


def test_the_order_of_examples_does_not_depend_on_the_device(digits):
    stream = stack_of([digits, "replay=5"]).stream
    stream.device = torch.device("meta")
    assert stream._order(stream.tasks[0].split.train.to("meta")).is_meta
    assert {generator.device.type for generator in stream._randomness.generators.values()} == {"cpu"}


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
@pytest.mark.parametrize(
    ("membership", "folder", "limit", "held"),
    [
        ("0::/", "", "memory.max", "anon"),  # a container
        ("0::/job/step", "job", "memory.max", "anon"),  # a batch job
        ("4:memory:/docker/abc\n1:cpu:/", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_job_too_large_for_its_cgroup_is_refused(digits, tmp_path, monkeypatch, membership, folder, limit, held):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / limit).write_text("500000000\n")
    (tmp_path / folder / "memory.stat").write_text(f"file 90000000\n{held} 400000000\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    assert machine.free_memory() == 100_000_000
    assert "GB of memory" in refusal("train", digits, "hidden=[2000,2000]")
    assert "the data needs about 0.2 GB" in refusal("train")
    monkeypatch.setattr(machine, "cores", lambda: 64)
    assert Scheduler().most_workers == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce ulimit -v")
def test_a_job_too_large_for_ulimit_is_refused(digits):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (12 * 10**9,) * 2)

    run = spawn("train", digits, "method=plain", "hidden=[13000,13000]", preexec_fn=limit)
    assert run.stderr.startswith("Error: hidden=[13000, 13000]")


def test_workers_and_stacks_stay_within_the_limit_on_open_files(monkeypatch):
    monkeypatch.setattr(machine, "open_files", lambda: 64)
    monkeypatch.setattr(machine, "cores", lambda: 200)
    monkeypatch.setattr(machine, "free_memory", lambda: 10**12)
    assert Scheduler().most_workers == 4
    stacks, _ = plan([(Job(settings(), Path(), {}), Inspection("same", True, 1000))] * 100, 1, None)
    assert [len(stack) for stack in stacks] == [25] * 4


def test_a_stray_lightning_checkpoint_in_a_slurm_job_is_left_alone(digits, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    Path("hpc_ckpt_1.ckpt").write_text("someone else's")
    assert fit(digits, "epochs=1").finished


def test_a_slurm_sweep_waits_for_its_own_jobs_and_no_others(tmp_path, monkeypatch):
    # The queue loses its first entry each time that it is asked.
    executable(tmp_path / "bin/squeue", "cat queue; tail -n +2 queue > rest; mv rest queue")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0)
    Path("queue").write_text("71\n71\n71\n99\n99\n99\n")
    Path(".submitit/71_0").mkdir(parents=True)
    Path(".submitit/71_0/71_0_submitted.pkl").touch()
    slurm.wait_for_submitted(".submitit/%j")
    assert Path("queue").read_text() == "99\n99\n"


def test_make_replaces_a_venv_of_an_unsupported_python(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, name)
    executable(tmp_path / ".venv/bin/python", "exit 1")
    Path(".venv/.installed").touch()

    def planned():
        return subprocess.run(
            ["make", "--no-print-directory", "--dry-run", "run"], capture_output=True, text=True, check=True
        ).stdout

    assert planned().index("venv --clear") < planned().index("pip install")
    refused = subprocess.run(["make", "run", "PYTHON=false"], capture_output=True, text=True)
    assert (refused.returncode, "needs Python 3.11 to 3.13" in refused.stdout) == (2, True)
    executable(tmp_path / ".venv/bin/python", "exit 0")
    assert planned() == ".venv/bin/python src/train.py\n"


def test_the_home_folder_needs_no_variable(monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    assert prepare("hydra.run.dir=~/runs") == f"hydra.run.dir='{Path.home()}/runs'"
