"""The charts of a report."""

import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from priorloop.reporting.summary import Estimate, RunGroup, Summary
from priorloop.storage.results import HISTORY_FILE

MOST_CURVES = 8
MOST_KEYS = 9


def effects(summary: Summary) -> Figure | None:
    """For each swept key, the accuracy at each value, averaged over the other keys within each seed."""
    keys = summary.varied[:MOST_KEYS]
    if not keys:
        return None
    metric, name = ("validation_accuracy", "Validation") if summary.ranking else ("average_accuracy", "Test")
    columns = min(3, len(keys))
    rows = -(-len(keys) // columns)
    figure = Figure((max(6, 3 * columns), 3 * rows), layout="constrained")
    for index, key in enumerate(keys):
        axes = figure.add_subplot(rows, columns, index + 1, xlabel=key, sharey=figure.axes[0] if index else None)
        values = sorted({each.keys[key] for each in summary.settings if key in each.keys}, key=_numbers_in_order)
        for place, value in enumerate(values):
            runs = [pair for each in summary.settings if each.keys.get(key) == value for pair in each.runs.items()]
            seeds = {seed for seed, _ in runs}
            mean, interval = Estimate.of(
                [fmean(100 * run[metric] for own, run in runs if own == seed) for seed in seeds]
            )
            axes.errorbar(place, mean, interval, fmt="o", color="C0", capsize=3)
        shown = range(0, len(values), -(-len(values) // 12))
        labels = [values[place][-16:] for place in shown]
        axes.set_xticks(shown, labels, rotation=45 if sum(map(len, labels)) > 24 else 0)
        axes.set_xlim(-0.5, len(values) - 0.5)
        axes.set_ylabel("" if index % columns else f"{name} accuracy (%)")
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, 0), min(high, 100))
    return figure


def curves(summary: Summary) -> Figure:
    figure = Figure((9, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="Step", ylabel="Test accuracy on the tasks so far (%)")
    for setting in _leading(summary):
        runs = [_accuracy_so_far(folder) for folder in setting.folders]
        steps = [step for step in runs[0] if all(step in run for run in runs)]
        axes.plot(
            steps,
            [100 * fmean(run[step] for run in runs) for step in steps],
            marker=".",
            ms=3,
            lw=1.2,
            label=_label(summary, setting),
        )
    figure.legend(loc="outside right upper")
    return figure


def trade_off(summary: Summary) -> Figure | None:
    figure = Figure((9, 4), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Plasticity: accuracy on a task just learnt (%)", ylabel="Stability: backward transfer (points)"
    )
    colours = {id(setting): f"C{index}" for index, setting in enumerate(_leading(summary))}
    for setting in summary.ranking or summary.settings:
        if (x := setting.estimate("plasticity")) and (y := setting.estimate("backward_transfer")):
            colour = colours.get(id(setting))
            axes.plot(
                100 * x.mean,
                100 * y.mean,
                "o",
                color=colour or "0.75",
                zorder=2 + bool(colour),
                label=colour and _label(summary, setting),
            )
    if not axes.get_legend_handles_labels()[0]:
        return None
    figure.legend(loc="outside right upper")
    return figure


def _leading(summary: Summary) -> Sequence[RunGroup]:
    return (summary.ranking or summary.settings)[:MOST_CURVES]


def _label(summary: Summary, setting: RunGroup) -> str:
    name = summary.name(setting)
    return name if len(name) <= 48 else f"{name[:20]}…{name[-27:]}"


def _numbers_in_order(value: str) -> tuple[float, str]:
    try:
        return float(value), value
    except ValueError:
        return float("inf"), value


def _accuracy_so_far(folder: Path) -> dict[int, float]:
    if not (folder / HISTORY_FILE).exists():
        return {}
    with (folder / HISTORY_FILE).open(newline="") as file:
        return {
            int(row["step"]): fmean(float(row[f"accuracy_{task + 1}"]) for task in range(int(row["task"])))
            for row in csv.DictReader(file)
            if row["accuracy_1"] and row["step"] != "0"
        }
