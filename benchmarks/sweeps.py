"""What sweeps cost: `python benchmarks/sweeps.py`. Where there is a GPU, it is measured too."""

import argparse
import tempfile
from pathlib import Path

import torch
from common import PRIORLOOP, fill_table, measure
from loop import step_seconds
from speed import ask_peers, peers_python

from priorloop.storage.results import load_results


def sweep(folder, *overrides):
    return measure([*PRIORLOOP, "train", "-m", *overrides, f"hydra.sweep.dir={folder}"], threads=None)


def launchers(folder):
    grid = ["lambda=0,0.3,1", "lr=4,8", "seed=0,1", "epochs=1", "trainer.accelerator=cpu"]
    seconds = {
        name: sweep(folder / name, *grid, f"hydra/launcher={name}").seconds for name in ("stacked", "joblib", "basic")
    }
    rows = [[f"`{name}`", f"{each:.1f}", f"{each / seconds['stacked']:.2f}×"] for name, each in seconds.items()]
    fill_table("launchers", ["Launcher", "12 jobs (s)", "Cost"], rows)


def memory(folder):
    rows = []
    for seeds in (4, 40):
        grid = ["lambda=0,0.1,0.3,0.6,1", f"seed=range({seeds})", "data.first=1000", "epochs=1", "tasks=2"]
        cost = sweep(folder / f"memory{seeds}", *grid, "trainer.accelerator=cpu")
        rows.append([5 * seeds, f"{cost.seconds:.0f}", f"{cost.megabytes:,.0f}"])
    fill_table("sweep-memory", ["Jobs", "Seconds", "Peak memory, all processes (MB)"], rows)


def gpu(folder, peers):
    floors = [f"{index / 63:.4f}" for index in range(64)]
    grids = {
        "1 job": [],
        "64 jobs, one seed": [f"lambda={','.join(floors)}"],
        "64 jobs, 8 seeds": [f"lambda={','.join(floors[::8])}", "seed=range(8)"],
    }
    costs = {}
    for index, (name, grid) in enumerate(grids.items()):
        whole = sweep(folder / f"gpu{index}", *grid, "cuda_graph=true").seconds
        runs = [load_results(path.parent) for path in (folder / f"gpu{index}").glob("*/results.json")]
        costs[name] = sum(each["train_seconds"] / each["stack_size"] for each in runs), whole
    rows = [
        [name, *(f"{ours:.1f} ({ours / one:.1f}×)" for ours, one in zip(cost, costs["1 job"], strict=True))]
        for name, cost in costs.items()
    ]
    fill_table("gpu-sweep", ["Sweep", "Training (s)", "Whole command (s)"], rows)

    member = step_seconds([[f"lambda={floor}", "epochs=2", "cuda_graph=true"] for floor in floors], "gpu") / 64
    (theirs,), _ = ask_peers(peers_python(peers), "step", [["torchbnn", [50], 10, 50, "cuda"]])
    fill_table(
        "gpu-step",
        ["A member's step (ms)", "torchbnn", "Ratio"],
        [[f"{1e3 * member:.4f}", f"{1e3 * theirs:.2f}", f"{theirs / member:.0f}×"]],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="a Python that already has benchmarks/peers.txt")
    peers = parser.parse_args().peers
    with tempfile.TemporaryDirectory() as folder:
        launchers(Path(folder))
        memory(Path(folder))
        if torch.cuda.is_available():
            gpu(Path(folder), peers)


if __name__ == "__main__":
    main()
