"""model.ckpt: one member's whole state, as tensors and plain values only."""

import contextlib
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.atomic import write
from priorloop.data.readers.chunk import MAX_FEATURES
from priorloop.data.schema import Schema
from priorloop.devices import computing
from priorloop.errors import PriorloopError
from priorloop.models import Model, ModuleModel
from priorloop.posteriors import Posterior
from priorloop.posteriors.recipe import POSTERIORS, draw_up
from priorloop.posteriors.state import STATISTICS, MisfitError, by_memory, restore
from priorloop.randomness import Randomness
from priorloop.storage.archive import check_archive, damaged, holds_checkpoint
from priorloop.storage.migration import MIGRATIONS
from priorloop.storage.results import check_version

FORMAT_VERSION = 2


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
    before_learning: dict[int, float] = field(default_factory=dict)
    """By task, the accuracy on all of a file's rows just before it was learnt."""
    tally: dict[str, Any] = field(default_factory=dict)
    """A prequential run's sums."""


@dataclass
class Checkpoint:
    config: dict[str, Any]
    network: dict[str, Any]
    """The posterior's kind and arguments, and the MLP's."""
    model: dict[str, Any]
    """A built-in model's name and arguments, or the name "own". A module adds its layers' types and frozen digest."""
    schema: Schema
    seen_classes: list[int]
    heads: list[list[int]] | None
    state_dict: dict[str, Tensor]
    """The learner's state, without the member axis. What has a value for each weight is keyed `name:block`."""
    replay: list[Tensor]
    """Kept inputs and labels, or nothing."""
    minibatches: int
    """How many the model has learnt, in this run and those that it goes on from."""
    tasks: int
    finished: bool
    record: Record
    source: str = "the checkpoint"
    """Its file, for messages. It is not stored."""

    @property
    def counts(self) -> list[int]:
        return self.schema.history.counts

    @property
    def has_class_gaussians(self) -> bool:
        count = self.state_dict.get("rehearsal.gaussians.count", torch.empty(0))
        return bool(count.numel()) and bool(count[self.seen_classes].any(1).all())

    @property
    def lasting_bytes(self) -> int:
        """What must be kept between tasks: the posterior, the prior, class Gaussians and any examples."""
        lasting = (each for name, each in self.state_dict.items() if not re.match(r"(\d+/)?(update|prior.pull)", name))
        return sum(tensor.nbytes for tensor in [*lasting, *self.replay])

    @property
    def scored(self) -> bool:
        """Whether its scores are in. If it is not `finished`, it is learning again, with the held-out rows."""
        return bool(self.record.scores)

    def build_network(self, module: nn.Module | None = None) -> Posterior:
        """The stored posterior. `module` is the user's own, which a checkpoint cannot name."""
        if (module is None) == (self.model["name"] == "own"):
            raise PriorloopError(
                f"{self.source} is of a module of your own, which it never imports. "
                "Give it again: as model= in Python, or as model._target_= in a command."
                if module is None
                else f"{self.source} is of priorloop's own {self.model['name']}. Remove model=."
            )
        wanted = ("network.", STATISTICS)
        states = [
            {name.removeprefix("network."): each for name, each in state.items() if name.startswith(wanted)}
            for state in by_memory(self.state_dict)
        ]
        try:
            with computing(0):
                blueprint = draw_up(self.network, self.model, self.schema, self.config["seed"], module)
                self.check_model(blueprint.model, may_grow=False)
                network = blueprint.build(Randomness([0]))
                restore(network, network.model, states)
        except (MisfitError, KeyError, TypeError, ValueError, RuntimeError):
            raise damaged(self.source) from None
        return network

    def check_model(self, model: Model, may_grow: bool) -> None:
        """Refuse a model of other blocks. If it `may_grow`, they may have more outputs."""
        stored = {
            name.partition(":")[2]: each.shape[1:]
            for name, each in self.state_dict.items()
            if name.startswith("network.theta:")
        }
        shapes = {block.name: block.shape for block in model.blocks}
        for name in stored | shapes:
            old, new = stored.get(name), shapes.get(name)
            if not (old and new and old[1] == new[1] and (old[0] <= new[0] if may_grow else old[0] == new[0])):
                if self.model["name"] != "own":
                    raise damaged(self.source)
                there, here = (" × ".join(map(str, shape)) if shape else "absent or frozen" for shape in (old, new))
                raise self._other_architecture(name, there, here)
        if not isinstance(model, ModuleModel):
            return
        theirs, ours = self.model["layers"], model.layer_types()
        for name in (name for name in theirs | ours if theirs.get(name) != ours.get(name)):
            raise self._other_architecture(name, theirs.get(name, "absent"), ours.get(name, "absent"))
        if model.frozen_digest() != self.model["frozen"]:
            raise PriorloopError(f"{self.source} was trained with other frozen weights than this module has.")

    def _other_architecture(self, name: str, there: str, here: str) -> PriorloopError:
        return PriorloopError(f"{self.source} is of another architecture: {name} is {there} there, and {here} here.")

    def save_as(self, path: Path) -> None:
        """For a name that the user gives, which may be another file's."""
        if path.is_file() and path.stat().st_size and not holds_checkpoint(path):
            raise PriorloopError(f"{path} exists, and is no priorloop checkpoint. Choose another name.")
        self.save(path)

    def save(self, path: Path) -> None:
        """Only its owner may read a new checkpoint, since one can reveal rows."""
        content = vars(self) | {
            "format_version": FORMAT_VERSION,
            "schema": self.schema.to_stored(),
            "record": vars(self.record),
        }
        del content["source"]
        buffer = io.BytesIO()  # torch hides a full disk behind its own errors
        torch.save(content, buffer)
        write(path, buffer.getbuffer(), private=True)


def load(path: Path) -> Checkpoint:
    """Read a checkpoint. Its checksums are verified, and torch's loader admits nothing but data."""
    check_archive(path)
    with _content(path) as (content, version):
        for migrate in MIGRATIONS[version - 1 :]:
            content = migrate(content)
        parts = {"schema": Schema.from_stored(content["schema"]), "record": Record(**content["record"])}
        content |= parts
        return Checkpoint(**content, source=str(path))


def load_config(path: Path) -> dict[str, Any]:
    """A checkpoint's settings. Its tensors, which may be hundreds of megabytes, are not read."""
    check_archive(path, tensors=False)
    with _content(path, lazily=True) as (content, _):
        return dict(content["config"])


@contextlib.contextmanager
def _content(path: Path, lazily: bool = False) -> Iterator[tuple[dict[str, Any], int]]:
    """What is stored, and its format. Whatever fails on it means that the file is damaged."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
        check_version(path, version := content.pop("format_version"), FORMAT_VERSION)
        _check_contents(content, path.stat().st_size)
        yield content, version
    except (PriorloopError, MemoryError, PermissionError):
        raise
    except Exception:  # a damaged archive can fail in nearly any way
        raise damaged(path) from None


def _check_contents(content: dict[str, Any], file_size: int) -> None:
    config = content["config"]
    # `init=` hands these to Hydra, which would follow a path or an interpolation.
    inherited = {key: value for key, value in config.items() if key not in ("data", "init", "trainer")}
    if not re.fullmatch(r"[\w-]+", config["method"]) or "${" in repr(inherited):
        raise ValueError
    # Only what the file could really hold is built. Patch filters are the most compact weights.
    network, described = content["network"], content["schema"].get("encoder", content["schema"])
    width = described["width"] if "width" in described else math.prod(described["shape"])
    claimed = sum(tensor.numel() for tensor in content["state_dict"].values())
    first_layer = width * next(iter(() if network.get("hidden") == "auto" else network.get("hidden", ())), 0)
    if (
        network["kind"] not in POSTERIORS
        or width > MAX_FEATURES
        or max(claimed, first_layer / 100) > file_size
        or len(network.get("memories", ())) > 20
    ):
        raise ValueError


def load_if_there(path: Path) -> Checkpoint | None:
    return load(path) if path.exists() else None


def load_finished(path: Path) -> Checkpoint:
    checkpoint = load(path)
    if not checkpoint.finished:
        raise PriorloopError(f"{path} is from a run that has not finished. Run its command again to finish it.")
    return checkpoint
