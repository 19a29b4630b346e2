"""Whole commands on small and large inputs, on one thread: `python benchmarks/scaling.py`."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import PRIORLOOP, fill_table, measure
from PIL import Image

from priorloop.storage.results import load_results

API = "import numpy, priorloop; d = numpy.load('{0}.npz'); priorloop.train(d['x'], d['y']).predict(d['x'])"


def write_data(rows):
    """30 features on mixed scales, and 5 classes that a fixed random network decides."""
    generator = np.random.default_rng(0)
    first, second = generator.normal(size=(30, 8)) / 4, generator.normal(size=(8, 5))
    x = generator.normal(size=(2 * rows, 30))
    y = (np.tanh(x @ first) @ second).argmax(1)
    table = pd.DataFrame((x * 10.0 ** (np.arange(30) % 5)).round(3)).add_prefix("x").assign(label=y)
    table[:rows].to_csv(f"{rows}.csv", index=False)
    table[rows:].to_parquet(f"{rows}.parquet")
    np.savez(f"{rows}.npz", x=x[:rows], y=y[:rows])


def write_images(count):
    generator = np.random.default_rng(0)
    for index in range(count):
        Path(f"images{count}/{index % 4}").mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(200, size=(28, 28), dtype=np.uint8)
        pixels[7 * (index % 4) :][:7] += 50
        Image.fromarray(pixels).save(f"images{count}/{index % 4}/{index}.png")


def cells(command, folder=None):
    cost = measure([*command, *([f"hydra.run.dir={folder}"] if folder else [])])
    text = f"{cost.seconds:.1f} s, {cost.megabytes:,.0f} MB"
    if folder:
        results = load_results(Path(folder))
        steps = results["schedule"][-1]
        steps = steps["start"] + steps["epochs"] * -(-steps["examples"] // steps["batch_size"])
        text += f", {1e3 * results['train_seconds'] / steps:.2f} ms a step, {results['average_accuracy']:.0%}"
    return text


def main():
    train, rows = [*PRIORLOOP, "train", "trainer.accelerator=cpu"], []
    kron, sizes = [*train, "method=kron", "data=files"], (60_000, 600_000)
    for size in sizes:
        write_data(size)
    for count in (2_000, 20_000):
        write_images(count)

    def row(name, run, pair=sizes):
        rows.append([name, " and ".join(f"{each:,}" for each in pair), *map(run, pair)])

    row("Train, rows of CSV", lambda n: cells([*kron, f"data.train={n}.csv"], f"csv{n}"))
    row(
        "Update, rows of Parquet",
        lambda n: cells([*kron, f"init=csv{n}/model.ckpt", f"data.train={n}.parquet"], f"update{n}"),
    )
    predict = [*PRIORLOOP, "predict", "output=out.csv"]
    row("Predict, rows of CSV", lambda n: cells([*predict, "checkpoint=csv60000/model.ckpt", f"input={n}.csv"]))
    row("Python API, train and predict rows", lambda n: cells([sys.executable, "-c", API.format(n)]))
    row("Train, images", lambda n: cells([*kron, f"data.train=images{n}"], f"pictures{n}"), (2_000, 20_000))
    tasks = [*train, "method=kron", "epochs=1"]
    row("Train, permuted MNIST tasks", lambda n: cells([*tasks, f"tasks={n}"], f"tasks{n}"), (3, 30))
    fill_table("scaling", ["Job", "Sizes", "Small", "Ten times as large"], rows)

    others = {
        "`priorloop train`": lambda: cells(train, "default"),
        "`priorloop train --help`": lambda: cells([*train[:-1], "--help"]),
        "`priorloop report`, 9 runs": lambda: cells([*PRIORLOOP, "report", "."]),
    }
    fill_table("commands", ["Command", "Cost"], [[name, run()] for name, run in others.items()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
