"""A run's figures. Margins are fixed, since automatic layout would draw each figure twice."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from priorloop.data.schema import Schema
from priorloop.reporting.plotting import house_style, legible, png
from priorloop.storage.checkpoint import Record

PAPER_COLOURS = ("red", "blue", "black")
MOST_NAMED_TASKS = 10
MOST_NAMED_CLASSES = 30
COST_TERMS = {
    "cost": "cost f",
    "posterior_term": "log q(w|θ)",
    "prior_term": "−log P(w)",
    "likelihood_term": "−log P(D|w)",
}


def draw_figures(record: Record, schema: Schema, network: dict[str, Any]) -> dict[str, bytes]:
    """Each figure as a PNG, by name."""
    if record.tally:
        with house_style():
            return {"accuracy": png(_stream(record, network["memories"] if network.get("drift") else []))}
    units = schema.classes if record.units_are_classes else None
    with house_style():
        figures = {"accuracy": _accuracy(record), "cost": _cost(record), "matrix": _matrix(record)}
        rows = {f"step {step:,}": weights.numpy() for step, weights in record.weights.items()}
        if rows:
            title = "Mean weights of the first layer, each row on its own scale"
            figures["weights"] = _mosaic(title, rows, schema, units, signed=True)
        if record.sigma is not None:
            figures["sigma"] = _mosaic(
                "Posterior σ of the first layer", {"": record.sigma.numpy()}, schema, units, signed=False
            )
        return {name: png(figure) for name, figure in figures.items()}


def draw_confusion(counts: NDArray[np.int64], classes: Sequence[str]) -> bytes:
    """Rows are the true classes, and colours are shares of a row. Many classes get numbers, in the order given."""
    with house_style():
        size = min(10, 3.5 + 0.35 * len(classes))
        axes = (figure := Figure((size + 1, size), layout="constrained")).subplots()
        shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
        edges = (0.5, counts.shape[1] + 0.5, len(counts) + 0.5, 0.5)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, extent=edges, interpolation="nearest")
        axes.set(xlabel="Predicted", ylabel="True class", title="Examples, by true and predicted class")
        if len(classes) <= MOST_NAMED_CLASSES:
            names, families = legible(classes, longest=20)
            axes.set_yticks(np.arange(len(names)) + 1, names, family=families)
            across = names[: counts.shape[1]]
            axes.set_xticks(np.arange(len(across)) + 1, across, family=families, rotation=45, ha="right")
            for row, column in np.argwhere(counts):
                style = {"color": "white" if shares[row, column] > 55 else "black", "size": min(10, 170 / len(names))}
                axes.text(column + 1, row + 1, f"{counts[row, column]:,}", style, ha="center", va="center")
        figure.colorbar(image, label="Share of the true class (%)", shrink=0.7)
        return png(figure)


def _curve(record: Record, column: str) -> tuple[list[float], list[float]]:
    rows = [row for row in record.history if column in row]
    return [row["step"] for row in rows], [row[column] for row in rows]


def _accuracy(record: Record) -> Figure:
    figure = Figure((7, 4))
    axes = figure.add_axes((0.09, 0.12, 0.76, 0.8), xlabel="Step", ylabel="Test accuracy (%)", ylim=(0, 100.5))
    tasks = len(record.boundaries)
    for task in range(tasks):
        steps, values = _curve(record, f"accuracy_{task + 1}")
        colour = PAPER_COLOURS[task] if tasks <= len(PAPER_COLOURS) else colormaps["viridis"](0.9 * task / tasks)
        named = task % -(-tasks // MOST_NAMED_TASKS) == 0
        axes.plot(steps, 100 * np.array(values), color=colour, lw=1.3, label=f"Task {task + 1}" if named else None)
    axes.vlines(record.boundaries[:-1], 0, 100, colors="0.75", linestyles=":", lw=1)
    figure.text(0.47, 0.95, "Accuracy on each task (dotted lines are task boundaries)", ha="center", size=11)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _stream(record: Record, memories: Sequence[float]) -> Figure:
    figure = Figure((8, 5.2 if memories else 3.8), layout="constrained")
    panels = figure.subplots(
        2 if memories else 1, squeeze=False, sharex=True, height_ratios=[2, 1][: 1 + bool(memories)]
    )[:, 0]
    curves = {
        "majority": ("Majority", "0.75"),
        "repeat_last_label": ("Repeat the last label", "C1"),
        "accuracy": ("The model", "C0"),
    }
    for column, (name, colour) in curves.items():
        steps, values = _curve(record, "accuracy_1" if column == "accuracy" else column)
        label = f"{name}: {record.scores['prequential'][column]:.1%}"
        panels[0].plot(steps, 100 * np.array(values), color=colour, lw=1.6 if column == "accuracy" else 1, label=label)
    panels[0].set(ylabel="Accuracy in a window (%)", ylim=(None, 100.5))
    figure.legend(loc="outside upper center", ncols=3, reverse=True, title="Each row is predicted before it is learnt")
    if memories:
        panels[1].plot(*_curve(record, "memory"), color="C2", lw=1.3)
        panels[1].set_yticks(range(len(memories)), [f"{rate:g}" if rate else "never" for rate in memories])
        panels[1].set(ylabel="Chosen memory's\nrate of forgetting", ylim=(-0.2, len(memories) - 0.8))
    panels[-1].set_xlabel("Rows")
    panels[-1].xaxis.set_major_formatter("{x:,.0f}")
    return figure


def _cost(record: Record) -> Figure:
    columns = [column for column in COST_TERMS if any(column in row for row in record.history)]
    columns = columns if len(columns) > 2 else ["likelihood_term"]
    figure = Figure((7, 1.4 + 1.2 * len(columns)))
    inch = 1 / figure.get_figheight()
    margins = {"left": 0.14, "right": 0.97, "bottom": 0.5 * inch, "top": 1 - 0.5 * inch, "hspace": 0.25}
    panels = figure.subplots(len(columns), squeeze=False, sharex=True, gridspec_kw=margins)[:, 0]
    for index, (axes, column) in enumerate(zip(panels, columns, strict=True)):
        axes.plot(*_curve(record, column), color=f"C{index}", lw=1)
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.set_ylabel(COST_TERMS[column])
    panels[-1].set_xlabel("Step (log scale)")
    figure.text(0.55, 1 - 0.28 * inch, "The cost and its terms, summed over a minibatch", ha="center", size=11)
    return figure


def _matrix(record: Record) -> Figure:
    matrix = 100 * np.array(record.accuracy[1:])
    tasks = len(matrix)
    figure = Figure((5, 4.3))
    axes = figure.add_axes((0.12, 0.11, 0.69, 0.8), xlabel="Tested on task", ylabel="After task")
    image = axes.imshow(matrix, vmin=0, vmax=100, extent=(0.5, tasks + 0.5, tasks + 0.5, 0.5), interpolation="nearest")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(MOST_NAMED_TASKS, integer=True, min_n_ticks=1))
    if tasks <= MOST_NAMED_TASKS:
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if value < 60 else "black"
            axes.text(
                column + 1, row + 1, f"{value:.1f}", ha="center", va="center", color=colour, size=min(11, 70 / tasks)
            )
    figure.colorbar(image, figure.add_axes((0.85, 0.11, 0.04, 0.8)))
    figure.text(0.47, 0.945, "Test accuracy (%)", ha="center", size=11)
    return figure


def _mosaic(
    title: str, rows: dict[str, NDArray[np.float32]], schema: Schema, units: Sequence[str] | None, signed: bool
) -> Figure:
    """A tile for each unit in each row. Image weights keep their shape, and others fill a square."""
    tiles = np.stack([_tiles(weights, schema) for weights in rows.values()])
    if signed:
        tiles /= np.nanmax(np.abs(tiles), (1, 2, 3), keepdims=True) + 1e-12
    height, count = tiles.shape[:2]
    figure = Figure((8.6, 0.9 + 0.68 * height))
    inch = 1 / figure.get_figheight()
    box = 0.4 * inch, 1 - 0.9 * inch
    axes = figure.add_axes((0.11, box[0], 0.079 * count, box[1]), frame_on=False)
    image = axes.imshow(
        np.concatenate(np.concatenate(tiles, 1), 1),
        extent=(-0.5, count - 0.5, height - 0.5, -0.5),
        aspect="auto",
        interpolation="nearest",
        cmap="RdBu_r" if signed else "magma",
        clim=(-1, 1) if signed else None,
    )
    names, families = legible(units[:count] if units else [f"unit {unit + 1}" for unit in range(count)], longest=10)
    axes.set_xticks(range(count), names, family=families, size=7)
    if units and names[0] == "#1":
        title += ". #1 is the first of results.json's classes"
    axes.set_yticks(range(height), list(rows))
    axes.tick_params(length=0)
    figure.colorbar(image, figure.add_axes((0.91, box[0], 0.012, box[1])), ticks=MaxNLocator(3))
    figure.text(0.5, 1 - 0.32 * inch, title, ha="center", size=11)
    return figure


def _tiles(weights: NDArray[np.float32], schema: Schema) -> NDArray[np.float32]:
    count, width = weights.shape
    if schema.is_image and width == schema.width:
        tiles = weights.reshape(count, *schema.shape[:2], -1).mean(3)
    else:
        side = max(1, int(np.ceil(np.sqrt(width))))
        tiles = np.pad(weights, ((0, 0), (0, side**2 - width)), constant_values=np.nan).reshape(count, side, side)
    return np.pad(tiles, ((0, 0), (1, 1), (1, 1)), constant_values=np.nan)
