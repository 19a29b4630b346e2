"""model.ckpt: one member's whole state, as tensors and plain values only."""

import io
import itertools
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from priorloop.data.schema import Schema
from priorloop.errors import PriorloopError
from priorloop.networks import Network, build_network
from priorloop.randomness import Randomness
from priorloop.storage.atomic import write
from priorloop.storage.results import check_version

FORMAT_VERSION = 1


@dataclass
class Record:
    """What has been measured of one member so far."""

    history: list[dict[str, float]] = field(default_factory=list)
    """The curves: a row for each step at which something was measured."""
    boundaries: list[int] = field(default_factory=list)
    """The step at which each task ended."""
    accuracy: list[list[float]] = field(default_factory=list)
    """Test accuracy on every task, before training and then after each task."""
    weights: dict[int, Tensor] = field(default_factory=dict)
    """By step, the mean weights of the first layer's first units."""
    units_are_classes: bool = False
    sigma: Tensor | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    train_seconds: float = 0.0


@dataclass
class Checkpoint:
    config: dict[str, Any]
    network: dict[str, Any]
    """The network's kind and arguments."""
    schema: Schema
    seen_classes: list[int]
    heads: list[list[int]] | None
    state_dict: dict[str, Tensor]
    """The learner's state, without the member axis."""
    replay: list[Tensor]
    """Kept inputs and labels, or nothing."""
    minibatches: int
    """How many the model has learnt, in this run and those that it goes on from."""
    tasks: int
    finished: bool
    record: Record

    def build_network(self) -> Network:
        network = build_network(self.network, self.schema.shape, len(self.schema.classes), Randomness([0]))
        own = {name: tensor for name, tensor in self.state_dict.items() if name.startswith("network.")}
        network.load_state_dict({name.removeprefix("network."): tensor[None] for name, tensor in own.items()})
        return network

    def save(self, path: Path) -> None:
        content = vars(self) | {
            "format_version": FORMAT_VERSION,
            "schema": vars(self.schema),
            "record": vars(self.record),
        }
        buffer = io.BytesIO()  # torch hides a full disk behind its own errors
        torch.save(content, buffer)
        write(path, buffer.getbuffer())


def load(path: Path) -> Checkpoint:
    """Read a checkpoint. Its checksums are verified, and torch's loader admits nothing but data."""
    if not path.is_file():
        raise PriorloopError(f"{path}: there is no such checkpoint. Give a run's model.ckpt.")
    try:
        with zipfile.ZipFile(path) as archive:
            # torch stores entries as they are, so they cannot add up to more than the file.
            if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size or archive.testzip():
                raise ValueError
        content = torch.load(path, map_location="cpu", weights_only=True)
        check_version(path, content.pop("format_version"), FORMAT_VERSION)
        checkpoint = Checkpoint(
            **content | {"schema": Schema(**content["schema"]), "record": Record(**content["record"])}
        )
        _check_contents(checkpoint, path.stat().st_size)
    except (PriorloopError, MemoryError, PermissionError):
        raise
    except Exception:  # a damaged archive can fail in nearly any way
        raise PriorloopError(f"{path} is damaged, or is not a priorloop checkpoint.") from None
    return checkpoint


def _check_contents(checkpoint: Checkpoint, file_size: int) -> None:
    config = checkpoint.config
    # `init=` hands these to Hydra, which would follow a path or an interpolation.
    inherited = {key: value for key, value in config.items() if key not in ("data", "init")}
    if not re.fullmatch(r"[\w-]+", config["method"]) or "${" in repr(inherited):
        raise ValueError
    # Only a network that the file could really hold is built. Patch filters are the most compact kind.
    widths = [checkpoint.schema.width, *checkpoint.network["hidden"], len(checkpoint.schema.classes)]
    if sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths)) > 100 * file_size:
        raise ValueError
    checkpoint.build_network()


def load_finished(path: Path) -> Checkpoint:
    checkpoint = load(path)
    if not checkpoint.finished:
        raise PriorloopError(f"{path} is from a run that has not finished. Run its command again to finish it.")
    return checkpoint
