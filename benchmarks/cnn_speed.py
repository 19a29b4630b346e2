"""What priorloop adds to a CNN's training, on one thread: `python benchmarks/cnn_speed.py`.

Each figure is a later task of 5,000 random images, whole: preparing it, 5 epochs, and the pass that ends it.
"""

import argparse
import logging
import time
import warnings
from pathlib import Path

import lightning
import psutil
import torch
from common import fill_table
from speed import ask_peers, peers_python
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import priorloop
from priorloop.models.convnets import cnn

EXAMPLES, EPOCHS, BATCH = 5000, 5, 100
X, Y = torch.randn(EXAMPLES, 3, 32, 32), torch.arange(EXAMPLES) % 100


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = cnn((3, 32, 32), 100, dropout=0.3).to(memory_format=torch.channels_last)

    def forward(self, x):
        return self.network(x)

    def training_step(self, batch):
        return cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)


def loader(examples):
    return DataLoader(TensorDataset(X[:examples], Y[:examples]), BATCH, shuffle=True)


def bare_loop(method):
    module = Classifier()
    recursion = method and priorloop.PriorRecursion(module, method)

    def task(examples, epochs):
        batches, optimizer = loader(examples), module.configure_optimizers()
        if recursion:
            recursion.begin_task(batches)
        for _ in range(epochs):
            for batch in batches:
                optimizer.zero_grad()
                module.training_step(batch).backward()
                recursion.step(optimizer) if recursion else optimizer.step()
        if recursion:
            recursion.end_task()

    return task


def callback(method):
    module, callbacks = Classifier(), [priorloop.PriorRecursionCallback(method)]
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)

    def task(examples, epochs):
        lightning.Trainer(accelerator="cpu", max_epochs=epochs, callbacks=callbacks, **quiet).fit(
            module, loader(examples)
        )

    return task


def our_trainer(method):
    keys = {
        "batch_size": BATCH,
        "trainer.accelerator": "cpu",
        **({"optimizer": "momentum"} if method == "plain" else {}),
    }
    model = priorloop.train(X[:200], Y[:200], method, model=Classifier().network, epochs=1, **keys)
    return lambda examples, epochs: model.update(X[:examples], Y[:examples], epochs=epochs, **keys)


def seconds(task):
    task(200, 1)
    started = time.perf_counter()
    task(EXAMPLES, EPOCHS)
    return time.perf_counter() - started


def growth(task):
    """The megabytes that a process gains from its 5th task to its 30th."""
    sizes = []
    for _ in range(30):
        task(200, 1)
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    return sizes[-1] - sizes[4]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="a Python that already has benchmarks/peers.txt")
    python = peers_python(parser.parse_args().peers)
    torch.set_num_threads(1)
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    drivers = {"`priorloop.train`": our_trainer, "The callback": callback, "Three calls": bare_loop}
    rows = []
    for name, driver in drivers.items():  # each is timed next to a bare loop, since a machine's speed drifts
        plain, bare, kron = map(seconds, (driver("plain"), bare_loop(None), driver("kron")))
        rows.append(
            [
                name,
                f"{bare:.1f}",
                f"**{plain / bare:.2f}×**",
                f"**{kron / bare:.2f}×**",
                f"{growth(driver('kron')):+.0f}",
            ]
        )
    (naive, ewc), _ = ask_peers(python, "avalanche_cnn", [[method, 2, EXAMPLES, EPOCHS] for method in ("plain", "ewc")])
    rows.append(["Avalanche 0.6.0", f"{bare:.1f}", f"{naive / bare:.2f}×", f"{ewc / bare:.2f}× (its EWC)", ""])
    fill_table("modules", ["Through", "Bare loop (s)", "`plain`", "`kron`", "MB gained over 25 tasks"], rows)


if __name__ == "__main__":
    main()
