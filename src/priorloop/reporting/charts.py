"""The charts of a report, each as wide as a paper's column."""

import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from priorloop.reporting.summary import Estimate, RunGroup, Summary
from priorloop.storage.results import HISTORY_FILE, accuracy_so_far

COLUMN_INCHES = 3.4
MOST_CURVES = 8
MOST_KEYS = 9


def effects(summary: Summary) -> Figure | None:
    """For each swept key, the accuracy at each value, averaged over the other keys within each seed."""
    keys = summary.varied[:MOST_KEYS]
    if not keys:
        return None
    metric, name = ("validation_accuracy", "Validation") if summary.ranking else ("average_accuracy", "Test")
    columns = min(2, len(keys))
    rows = -(-len(keys) // columns)
    figure = Figure((COLUMN_INCHES, 2.5 * rows), layout="constrained")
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
        shown = range(0, len(values), -(-len(values) // (12 // columns)))
        labels = [_shortened(values[place].rpartition("/")[2], 18) for place in shown]
        axes.set_xticks(shown, labels, rotation=45 if sum(map(len, labels)) > 30 // columns else 0)
        axes.set_xlim(-0.5, len(values) - 0.5)
        axes.set_ylabel("" if index % columns else f"{name} accuracy (%)")
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, 0), min(high, 100))
    return figure


def tasks(summary: Summary) -> Figure | None:
    """After each task, the mean accuracy on the tasks so far, in a band of its 95% interval over seeds."""
    axes = _column("Tasks learnt", "Accuracy on the tasks so far (%)")
    for index, setting in enumerate(_leading(summary)):
        curves = (accuracy_so_far(run["accuracy"]) for run in setting.runs.values())
        estimates = [Estimate.of(values) for values in zip(*curves, strict=True)]
        means, halves = (100 * np.array([each[part] or 0 for each in estimates]) for part in range(2))
        counts, style = np.arange(len(means)) + 1, _style(index, setting)
        axes.plot(counts, means, label=_label(summary, setting), markevery=1 + len(means) // 12, **style)
        band = (means - halves).clip(0), (means + halves).clip(max=100)
        axes.fill_between(counts, *band, color=style["color"], alpha=0.15, lw=0)
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True))
    return _with_legend(axes) if any(len(np.asarray(line.get_xdata())) > 1 for line in axes.lines) else None


def curves(summary: Summary) -> Figure | None:
    axes = _column("Step", "Accuracy on the tasks so far (%)")
    for index, setting in enumerate(_leading(summary)):
        # Under shuffled classes, each seed's tasks end at other steps.
        runs = list(filter(None, map(_accuracy_by_step, setting.folders)))
        steps = list(runs[0]) if runs else []
        means = 100 * np.mean([np.interp(steps, list(run), list(run.values())) for run in runs] or [np.empty(0)], 0)
        axes.plot(steps, means, label=_label(summary, setting), markevery=1 + len(steps) // 8, **_style(index, setting))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _with_legend(axes)


def trade_off(summary: Summary) -> Figure | None:
    axes = _column("Plasticity: accuracy when learnt (%)", "Stability: backward transfer (points)")
    for index, setting in enumerate(summary.ranking or summary.settings):
        if (x := setting.estimate("plasticity")) and (y := setting.estimate("backward_transfer")):
            named = _style(index, setting) | {"label": _label(summary, setting), "ms": 5, "zorder": 3}
            style = named if index < MOST_CURVES else {"color": "0.75", "marker": "."}
            axes.plot(100 * x.mean, 100 * y.mean, **style | {"ls": ""})
    return _with_legend(axes)


def _column(across: str, up: str) -> Axes:
    axes = Figure((COLUMN_INCHES, 2.4), layout="constrained").add_subplot(xlabel=across, ylabel=up, axisbelow=True)
    axes.grid(axis="y", color="0.92")
    return axes


def _with_legend(axes: Axes) -> Figure | None:
    """Below the plot, which keeps its size."""
    figure, labels = axes.figure, axes.get_legend_handles_labels()[1]
    if not (labels and isinstance(figure, Figure)):
        return None
    columns = 2 if max(map(len, labels)) <= 22 else 1
    figure.legend(loc="outside lower center", ncols=columns)
    figure.set_figheight(2.5 + 0.17 * -(-len(labels) // columns))
    return figure


def _style(index: int, setting: RunGroup) -> dict[str, Any]:
    """Markers keep the curves apart in grey print."""
    look = {"color": "0.4", "ls": "--"} if setting.is_ceiling else {"color": f"C{index}", "ls": "-"}
    return look | {"marker": "os^vDPX*"[index % MOST_CURVES], "ms": 3, "lw": 1.2}


def _leading(summary: Summary) -> Sequence[RunGroup]:
    return (summary.ranking or summary.settings)[:MOST_CURVES]


def _label(summary: Summary, setting: RunGroup) -> str:
    return _shortened(summary.name(setting).removeprefix("method="), 44)


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def _numbers_in_order(value: str) -> tuple[float, str]:
    try:
        return float(value), value
    except ValueError:
        return float("inf"), value


def _accuracy_by_step(folder: Path) -> dict[int, float]:
    if not (folder / HISTORY_FILE).exists():
        return {}
    with (folder / HISTORY_FILE).open(newline="") as file:
        return {
            int(row["step"]): fmean(float(row[f"accuracy_{task + 1}"]) for task in range(int(row["task"])))
            for row in csv.DictReader(file)
            if row["accuracy_1"] and row["step"] != "0"
        }
