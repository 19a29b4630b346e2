"""Speed against other tools, as ratios taken in one run on one thread: `python benchmarks/speed.py`.

The first call installs benchmarks/peers.txt in .peers/, which takes several gigabytes.
"""

import argparse
import gzip
import itertools
import json
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from unittest import mock

import torch
from common import PRIORLOOP, ROOT, fill_table, measure
from loop import step_seconds

from priorloop.algebra import product
from priorloop.randomness import Randomness

LIBRARIES = ("torchbnn", "bayesian-torch", "blitz")
# hidden, samples, and the training examples and peer steps that make a timing long enough
SHAPES = [([50], 10, 30_000, 15), ([50], 1, 60_000, 80), ([50], 100, 5_000, 2), ([400, 400], 10, 2_000, 2)]
ROUNDS = 3
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def peers_python(given):
    python = given or ROOT / ".peers" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-r", ROOT / "benchmarks" / "peers.txt"], check=True)
    return python


def ask_peers(python, kind, calls):
    cost = measure([python, ROOT / "benchmarks" / "peers.py", kind, json.dumps(calls)])
    return json.loads(cost.output.splitlines()[-1]), cost.seconds


def floor_seconds(hidden, samples):
    """A step's matrix products and noise, with nothing else."""
    randomness, work = Randomness([0]), []
    for index, (inputs, outputs) in enumerate(zip([784, *hidden], [*hidden, 10], strict=True)):
        columns = 250 * (samples if index else 1)
        weights, delta = torch.rand(1, outputs, inputs + 1), torch.rand(1, outputs, columns)
        a = torch.rand(1, inputs + 1, columns)
        work += 2 * [(weights, a), (delta, a.mT), *([(weights.mT, delta)] if index else [])]

    def step():
        randomness.noise((sum(hidden) + 10) * samples, 250)
        for pair in work:
            product(*pair)

    return min(timeit.repeat(step, number=3, repeat=20)) / 3


def our_steps():
    """For each shape, a step's seconds and its floor. It runs in a process of its own, as the peers do."""
    for hidden, samples, examples, _ in SHAPES:
        job = [f"hidden={hidden}", f"samples={samples}", f"data.first={examples}", "lr=1", "epochs=1", "tasks=4"]
        yield step_seconds([job]), floor_seconds(hidden, samples)


def bayesian_steps(python):
    """The two sides take turns, since a shared machine's speed drifts. Each figure is the median over the rounds."""
    calls = [[name, hidden, samples, steps, "cpu"] for hidden, samples, _, steps in SHAPES for name in LIBRARIES]
    rounds = {"as it is": [], "AVX2": []}
    for _, (mode, found) in itertools.product(range(ROUNDS), rounds.items()):
        with mock.patch.dict(os.environ, AVX2 if mode == "AVX2" else {}):
            theirs = torch.tensor(ask_peers(python, "step", calls)[0]).view(len(SHAPES), -1)
            ours = torch.tensor(json.loads(measure([sys.executable, __file__, "--our-steps"]).output))
        found.append(torch.cat([ours, theirs], 1))
    rows, (native, held) = [], (torch.stack(found).median(0).values.tolist() for found in rounds.values())
    for (hidden, samples, _, _), (ours, floor, *theirs), (ours_held, _, *theirs_held) in zip(
        SHAPES, native, held, strict=True
    ):
        milliseconds = [f"{1e3 * each:.2f}" for each in (ours, *theirs)]
        ratios = [f"**{min(theirs) / ours:.1f}×**", f"**{min(theirs_held) / ours_held:.1f}×**", f"{ours / floor:.1f}×"]
        rows.append(["-".join(map(str, [784, *hidden, 10])), samples, *milliseconds, *ratios])
    header = [
        "Network",
        "Samples",
        "priorloop (ms)",
        *LIBRARIES,
        "Against the fastest",
        "Held to AVX2",
        "Over products and noise",
    ]
    fill_table("bayesian-step", header, rows)


def against_avalanche(python, folder):
    (raw := folder / "MNIST" / "raw").mkdir(parents=True)
    for archive in (ROOT / "src/priorloop/data/mnist").glob("*.gz"):
        (raw / archive.stem).write_bytes(gzip.decompress(archive.read_bytes()))
    rows = []
    for method in ("plain", "ewc"):
        (their_training,), their_command = ask_peers(python, "avalanche", [[method, str(folder)]])
        job = [f"method={method}", "optimizer=adam", "anneal=0", "epochs=1", "trainer.accelerator=cpu"]
        command = measure([*PRIORLOOP, "train", *job, f"hydra.run.dir={folder / method}"]).seconds
        training = json.loads((folder / method / "results.json").read_text())["train_seconds"]
        pairs = [(training, their_training), (command, their_command)]
        rows.append(
            [f"`{method}`", *(f"{ours:.2f} against {theirs:.1f}: **{theirs / ours:.1f}×**" for ours, theirs in pairs)]
        )
    fill_table("avalanche", ["Method", "Training (s)", "Whole command (s)"], rows)


def kron_against_plain():
    shape = ["hidden=[100,100]", "activation=relu", "tasks=4", "epochs=2"]
    plain = step_seconds([[*shape, "method=plain"]])
    rows = [["`plain`", f"{1e3 * plain:.2f}", "1.00×"]]
    for name, more in {"`kron`": [], "`kron dropout=0.0625`": ["dropout=0.0625"]}.items():
        seconds = step_seconds([[*shape, "method=kron", *more]])
        rows.append([name, f"{1e3 * seconds:.2f}", f"**{seconds / plain:.2f}×**"])
    fill_table("kron-step", ["Method", "Step (ms)", "Cost"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="a Python that already has benchmarks/peers.txt")
    parser.add_argument("--our-steps", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.our_steps:
        print(json.dumps(list(our_steps())))
        return
    python = peers_python(options.peers)
    bayesian_steps(python)
    with tempfile.TemporaryDirectory() as folder:
        against_avalanche(python, Path(folder))
    kron_against_plain()


if __name__ == "__main__":
    main()
