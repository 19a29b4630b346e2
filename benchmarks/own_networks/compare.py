"""How much of the gap between plain and joint training the callback closes, with no setting but the method."""

import argparse
import logging
import sys
import warnings
from pathlib import Path
from statistics import fmean

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

import priorloop
from priorloop.reporting.summary import Estimate

sys.path.insert(0, str(Path(__file__).parents[1]))
from common import fill_row


class Classifier(lightning.LightningModule):
    """Ordinary Lightning code, which knows nothing of priorloop."""

    def __init__(self, network, optimise):
        super().__init__()
        self.network, self.optimise = network, optimise

    def forward(self, x):
        return self.network(x)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return self.optimise(
            [each for each in self.parameters() if each.requires_grad], self.trainer.estimated_stepping_batches
        )


def final_accuracy(module, tasks, tests, callbacks, epochs, batch_size):
    for task in tasks:
        quiet = {
            "logger": False,
            "enable_checkpointing": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
        }
        trainer = lightning.Trainer(max_epochs=epochs, callbacks=callbacks, devices=1, **quiet)
        trainer.fit(module, DataLoader(TensorDataset(*task), batch_size, shuffle=True))
    with torch.no_grad():
        guesses = [torch.cat([module.eval()(rows).argmax(1) for rows in x.split(100)]) for x, _ in tests]
    return fmean((guess == y).float().mean().item() for guess, (_, y) in zip(guesses, tests, strict=True))


def compare(title, load, make_module, epochs, batch_size):
    """`load(path, validation)` gives each task's training pair (x, y), and each task's pair to judge by."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("data", nargs="?", help="where the data is")
    parser.add_argument("--validation", action="store_true", help="judge on validation data, with one seed")
    options = parser.parse_args()
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    tasks, tests = load(options.data, options.validation)
    together, scores = [tuple(map(torch.cat, zip(*tasks, strict=True)))], {"plain": [], "kron": [], "joint": []}
    for seed in range(1 if options.validation else 3):
        for name, found in scores.items():
            torch.manual_seed(seed)
            callbacks = [priorloop.PriorRecursionCallback(method="kron")] if name == "kron" else []
            found.append(
                final_accuracy(
                    make_module(), together if name == "joint" else tasks, tests, callbacks, epochs, batch_size
                )
            )
            print(f"{title}, seed {seed}, {name}: {found[-1]:.2%}", flush=True)
    plain, kron, joint = estimates = list(map(Estimate.of, scores.values()))
    closed = (kron.mean - plain.mean) / (joint.mean - plain.mean)
    if not options.validation:
        fill_row("own-networks", [title, *(each.percent() for each in estimates), f"**{closed:.0%}**"])
