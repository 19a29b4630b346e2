"""Ways to call priorloop, shared by the tests."""

import json
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from priorloop import cli
from priorloop.batch import Batch
from priorloop.experiment.build import load_dataset
from priorloop.experiment.fit import Fit
from priorloop.methods import Likelihood, Step
from priorloop.randomness import Randomness
from priorloop.settings import hydra_session, resolve
from priorloop.settings.arguments import prepare

ROOT = Path(__file__).parents[1]
METHODS = sorted(path.stem for path in (ROOT / "conf" / "method").glob("*.yaml"))
PRIORLOOP = [sys.executable, "-m", "priorloop"]
WORDS = ["cat", "dog", "rain", "sun", "one", "two", "three", "the", "is", "here", "now", "very"]
QUIET = ["logger=none", "trainer.enable_progress_bar=false"]


def settings(*overrides, inherited=None):
    with hydra_session():
        return resolve([prepare(each) for each in overrides], inherited)


def stack_of(*jobs, origin=None, resumed=(), module=None):
    """A `Fit` with a member for each list of overrides."""
    stack = [settings(*job, inherited=origin and origin.config) for job in jobs]
    return Fit(stack, load_dataset(stack[0], origin), origin, resumed, module)


def fit(*overrides, origin=None, **options):
    return stack_of(overrides, origin=origin).run(**options)[0]


def command(*arguments):
    """Run the command line in this process."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        cli.main([str(each) for each in arguments])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def train(*overrides, folder="run"):
    command("train", *QUIET, *overrides, f"hydra.run.dir={folder}")
    return results(folder)


def refusal(*arguments):
    """The one-line message with which a command fails."""
    with pytest.raises(SystemExit) as failure:
        command(*arguments)
    message = failure.value.code
    assert message.startswith("Error: ")
    assert "\n" not in message
    return message


def spawn(*arguments, **options):
    return subprocess.run([*PRIORLOOP, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options)


def results(folder):
    return json.loads((Path(folder) / "results.json").read_text())


def write_idx(path, array):
    path.write_bytes(
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


def assert_same_state(first, second, **tolerance):
    torch.testing.assert_close(first.state_dict, second.state_dict, **tolerance or {"rtol": 0, "atol": 0})


def flat(state, name="network.theta"):
    """A stored tensor's blocks, joined again."""
    return torch.cat([each.flatten(-2) for key, each in state.items() if key.startswith(f"{name}:")], -1)


def nll_and_gradient(network, trace, batch):
    return Likelihood(network).value_and_gradient(Step(network, batch, trace, Randomness([0])))


def number(value):
    """A recipe's number, as a part of one member gets it."""
    return torch.tensor([[float(value)]])


def random_batch(features, classes, size, task_size=None, seed=0):
    source = torch.Generator().manual_seed(seed)
    inputs = torch.cat([torch.randn(1, features, size, generator=source), torch.ones(1, 1, size)], 1)
    targets = torch.eye(classes)[torch.randint(classes, (size,), generator=source)].T[None]
    return Batch(inputs, targets, None, torch.tensor(float(task_size or size)), torch.tensor(1.0))


def part_of(batch, columns):
    return batch._replace(inputs=batch.inputs[:, :, columns], targets=batch.targets[:, :, columns])


def step_on(network, batch):
    return Step(network, batch, network.forward(batch.inputs), Randomness([0]).seek("test"))


def reference_logits(network, flat, inputs, activation=torch.sigmoid):
    """A textbook MLP, for autograd: flat weights and (examples, features) inputs."""
    start = 0
    for index, (outputs, width) in enumerate([block.shape for block in network.model.blocks]):
        layer = flat[start : start + outputs * width].view(outputs, width)
        start += outputs * width
        inputs = torch.nn.functional.linear(activation(inputs) if index else inputs, layer[:, :-1], layer[:, -1])
    return inputs


def rows_of(batch):
    return batch.inputs[0, :-1].T, batch.targets[0].argmax(0)
