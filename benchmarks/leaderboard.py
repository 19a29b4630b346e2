"""Rebuilds every accuracy figure in the docs: `python benchmarks/leaderboard.py`.

Each row is three runs on one thread, kept in outputs/leaderboard, so a second call runs only
what is missing. Patterns choose which rows to run, and `--no-run` only rewrites the docs.
"""

import argparse
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean, median

from common import PRIORLOOP, ROOT, fill_table
from matplotlib.figure import Figure

from priorloop.reporting.plotting import house_style, png
from priorloop.reporting.summary import Estimate, Summary
from priorloop.storage.results import accuracy_so_far, load_results

SEEDS = 3
SECONDS_FILE = "seconds_after_start_up.txt"


def preset(name, *methods):
    return [f"experiment={name}" + (f" method={method}" if method else "") for method in methods]


BOARDS = {
    "default": [
        *(f"method={name}" for name in ("kron", "kron_online", "gradscale", "mesu", "vcl", "conjugate", "si", "ewc")),
        *("method=plain", "method=plain replay=200", "method=joint"),
    ],
    "presets": [
        *preset("permuted3", "", "si", "ewc", "joint"),
        *preset("permuted10", "", "si", "ewc", "ewc retention=null lambda=1.6 lr=0.2 epochs=4", "plain", "joint"),
        *preset("permuted10_wide", ""),
        *preset("permuted10_online", "", "plain"),
        *preset("permuted50", ""),
        *preset("online_mnist", "", "kron_online"),
        *preset("split_class", "", "kron"),
        "experiment=split_class features=fourier hidden=5000",
    ],
    "owm": ["experiment=permuted10 hidden=100", "experiment=split_class method=kron tasks=10 hidden=800"],
    "baselines": [
        *preset("vcl_permuted5", ""),
        *preset("mesu_permuted10", ""),
        *(
            f"experiment=split_baselines method={method} scenario=split_{kind}"
            for method in ("ewc", "si")
            for kind in ("task", "domain", "class")
        ),
    ],
    "cifar": [
        *preset("split_cifar100", "", "gpm", "ewc", "plain"),
        "experiment=split_cifar100 method=joint at_once=true",
    ],
    "fashion": [f"data=fashion_mnist method={name}" for name in ("kron", "kron_online", "plain")],
    "table1": [
        *preset("table1", "", "plain"),
        "experiment=table1 method=plain epochs=10 lr=0.3 anneal=0.5",
    ],
    "controls": [
        "method=gradscale",
        "lambda=0",
        "lambda=1",
        "recursion=none",
        "method=bbb recursion=task epochs=15 lr=3.2 rho_lr=300 anneal=0.5 kl_weight=0.1",
        "method=plain",
    ],
}
SWEEP = "lambda=0,0.3,1 samples=1,10 hidden=50,100 seed=0,1,2 data.validation=0.1 epochs=5"
PLOTTED = {"joint": "all data at once", "": "kron", "si": "si", "ewc": "ewc", "plain": "plain"}


def folder_of(row):
    return ROOT / "outputs" / "leaderboard" / re.sub(r"\W+", "_", row)


def run(row, roots):
    arguments = [*row.split(), *(f"data.root={root}" for name, root in roots.items() if root and name in row)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline"}
    for seed in range(SEEDS):
        if not (folder := folder_of(row) / str(seed)).joinpath(SECONDS_FILE).exists():
            shutil.rmtree(folder, ignore_errors=True)  # a resumed run's time would say nothing
            command = [*PRIORLOOP, "train", *arguments, f"seed={seed}", f"hydra.run.dir={folder}"]
            subprocess.run([*command, "trainer.accelerator=cpu"], env=environment, capture_output=True, check=True)
            # A run claims its folder once its libraries and data are loaded.
            (folder / SECONDS_FILE).write_text(str(time.time() - (folder / "settings.json").stat().st_mtime))
    print(f"{Estimate.of([each['average_accuracy'] for each in runs_of(row)]).percent():>14}  {row}", flush=True)


def run_sweep():
    folder = folder_of("sweep")
    command = [*PRIORLOOP, "train", "-m", *SWEEP.split(), "logger=none", f"hydra.sweep.dir={folder}"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return Summary(path.parent for path in folder.glob("*/results.json"))


def runs_of(row):
    return [load_results(folder_of(row) / str(seed)) for seed in range(SEEDS)]


def table(rows, by_task):
    header = ["`priorloop train` with", "Method", "Accuracy (%)"]
    header += ["Task 1", "Task 2", "Task 3"] if by_task else ["State (MB)", "NLL", "ECE (%)"]
    lines = []
    for row in rows:
        (group,) = Summary(folder_of(row) / str(seed) for seed in range(SEEDS)).settings
        runs = list(group.runs.values())
        if by_task:
            more = [f"{100 * fmean(each['accuracy'][-1][task] for each in runs):.2f}" for task in range(3)]
        else:
            nll, ece = (group.estimate(key).mean for key in ("average_nll", "average_ece"))
            more = [group.megabytes(), f"{nll:.3f}", f"{100 * ece:.1f}"]
        lines.append([f"`{row}`", runs[0]["config"]["method"], group.percent("average_accuracy"), *more])
    return header, lines


def overheads():
    """Each preset's whole command against its training, as medians over the seeds."""
    lines, rows = [], [row for board in BOARDS.values() for row in board if row.startswith("experiment=")]
    first_rows = {row.split()[0].removeprefix("experiment="): row for row in reversed(rows)}
    for name, row in sorted(first_rows.items()):
        training = [results["train_seconds"] for results in runs_of(row)]
        whole = [float((folder_of(row) / str(seed) / SECONDS_FILE).read_text()) for seed in range(SEEDS)]
        ratio = median(each / part for each, part in zip(whole, training, strict=True))
        lines.append([f"`{name}`", f"{median(training):.0f}", f"{ratio:.2f}×"])
    return ["Preset", "Training (s)", "Whole command"], lines


def accuracy_against_tasks():
    figure = Figure((9, 3.6), layout="constrained")
    ten, fifty = figure.subplots(1, 2)
    curves = [(ten, *preset("permuted10", method), label) for method, label in PLOTTED.items()]
    colours = {"kron": "C3", "all data at once": "0.5", "si": "C2", "ewc": "C0", "plain": "C1"}
    for axes, row, label in [*curves, (fifty, "experiment=permuted50", "kron")]:
        matrices = [results["accuracy"] for results in runs_of(row)]
        tasks = range(1, len(matrices[0]) + 1)
        means = [100 * fmean(values) for values in zip(*map(accuracy_so_far, matrices), strict=True)]
        axes.plot(
            tasks,
            means,
            color=colours[label],
            lw=2.4 if label == "kron" else 1.4,
            ls="--" if " " in label else "-",
            label=label,
        )
    for axes, title in ((ten, "10 permuted MNIST tasks"), (fifty, "50 tasks, in the same 2×100 network")):
        axes.set(xlabel="Tasks learnt", ylim=(70, 100), title=title)
        axes.grid(axis="y", color="0.92")
    fifty.legend(*ten.get_legend_handles_labels(), loc="lower left")
    ten.set_ylabel("Mean accuracy on the tasks so far (%)")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", help="run only the rows that match, and rewrite the tables that are whole"
    )
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--fashion-root", help="a folder with Fashion-MNIST, in place of the download")
    parser.add_argument("--cifar-root", help="the same for CIFAR-100")
    parser.add_argument("--no-run", action="store_true")
    options = parser.parse_args()
    rows = dict.fromkeys(row for board in BOARDS.values() for row in board if not options.no_run)
    chosen = [row for row in rows if any(re.search(pattern, row) for pattern in options.patterns or [""])]
    roots = {"fashion": options.fashion_root, "cifar": options.cifar_root}
    with ThreadPoolExecutor(options.workers) as pool:
        list(pool.map(lambda row: run(row, roots), chosen))
    for name, board in BOARDS.items():
        if all((folder_of(row) / str(SEEDS - 1) / SECONDS_FILE).exists() for row in board):
            fill_table(name, *table(board, by_task=name in ("table1", "controls")))
    if not options.patterns:
        fill_table("overheads", *overheads())
        sweep = run_sweep()
        fill_table("sweep", *sweep.readable_rows())
        shutil.copy(folder_of("sweep") / "report_figures" / "effects.png", ROOT / "docs" / "figures" / "sweep.png")
        with house_style():
            (ROOT / "docs" / "figures" / "tasks.png").write_bytes(png(accuracy_against_tasks(), dpi=130))


if __name__ == "__main__":
    main()
