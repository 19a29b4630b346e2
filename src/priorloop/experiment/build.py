"""From settings to the objects of a run."""

import inspect
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from torch import nn

from priorloop import devices
from priorloop.batch import PASS_ROWS
from priorloop.data.dataset import Dataset
from priorloop.data.scenarios import Scenario
from priorloop.data.schedule import Schedule
from priorloop.data.schema import Schema
from priorloop.data.stream import Stream
from priorloop.errors import PriorloopError
from priorloop.machine import require_memory
from priorloop.methods import Learner, recipe
from priorloop.models import MLP
from priorloop.posteriors.recipe import Blueprint, draw_up, seeded
from priorloop.randomness import CPU, Randomness
from priorloop.settings.model import Settings
from priorloop.settings.reading import source_of
from priorloop.storage.checkpoint import Checkpoint


class Past(Protocol):
    """What a stream must know of the model that it goes on from."""

    @property
    def tasks(self) -> int: ...
    @property
    def seen_classes(self) -> list[int]: ...
    @property
    def counts(self) -> list[int]: ...
    @property
    def has_class_gaussians(self) -> bool: ...


def _call(part: dict[str, Any], *arguments: object) -> Any:
    return recipe.factory(part)(*arguments, **{key: value for key, value in part.items() if key != "_target_"})


def make(key: str, config: dict[str, Any], **arguments: Any) -> Any:
    """Build what the user has named by its `_target_`."""
    try:
        return instantiate(config, _convert_="all", **arguments)
    except InstantiationException as error:
        raise PriorloopError(f"{key} could not be built: {error.__cause__ or str(error).splitlines()[0]}") from None


def own_module(config: dict[str, Any], schema: Schema, seed: int) -> nn.Module:
    """A factory that takes `shape` or `classes` is given the data's."""
    config = {key: value for key, value in config.items() if key != "name"}
    if "_target_" not in config:
        raise PriorloopError("a checkpoint never imports its module. Give it again, with model= or model._target_=.")
    wanted = inspect.signature(recipe.factory(config)).parameters.keys() - config.keys()
    known = {"shape": list(schema.module_shape), "classes": len(schema.classes)}
    module = seeded(lambda: make("model", config, **{key: known[key] for key in wanted & known.keys()}), seed)
    if not isinstance(module, nn.Module):
        raise PriorloopError(f"model._target_={config['_target_']} gives a {type(module).__name__}, not an nn.Module.")
    return module


def choose_device(settings: Settings) -> torch.device:
    trainer = settings.config["trainer"]
    accelerator = trainer["accelerator"]
    if settings.config["cuda_graph"]:
        if accelerator == "cpu":
            raise PriorloopError("cuda_graph=true needs a CUDA GPU. Remove it, or trainer.accelerator=cpu.")
        accelerator = "gpu"
    return devices.choose_device(accelerator, trainer["devices"][0] if isinstance(trainer["devices"], list) else 0)


def load_dataset(settings: Settings, origin: Checkpoint | None, cache: Path | None = None) -> Dataset:
    """`cache` is a folder for a pretrained model's outputs."""
    dataset: Dataset = _call(source_of(settings, cache), origin.schema if origin else None)
    return dataset


def build_stream(stack: Sequence[Settings], dataset: Dataset, origin: Past | None, **changes: Any) -> Stream:
    parts, seeds = stack[0].recipe, [settings.seed for settings in stack]
    # Tasks are drawn on the CPU, so that a seed gives the same ones on every device.
    scenario: Scenario = _call(parts["scenario"], dataset, Randomness(seeds))
    if origin:
        changes |= {
            "earlier_tasks": origin.tasks,
            "earlier_classes": origin.seen_classes,
            "earlier_counts": origin.counts,
        }
    # Under drift, any task may have everything to learn again.
    schedule = Schedule(**parts["schedule"] | ({"tapers": False} if stack[0].config.get("drift") else {}))
    # A model of format 1, or one trained without rehearsal, has no Gaussians of its classes.
    rehearsed = parts["rehearsal"]["wanted"] and (origin is None or origin.has_class_gaussians)
    return Stream(scenario, schedule, seeds, rehearsed=rehearsed, **parts["stream"] | changes)


def blueprint_for(settings: Settings, schema: Schema, module: nn.Module | None = None) -> Blueprint:
    """`module` is the user's own, where it is given from Python."""
    model = settings.recipe["model"]
    if model["name"] == "own" and module is None:
        module = own_module(settings.config["model"], schema, settings.seed)
    bfloat16 = settings.config["trainer"].get("precision") == "bf16-mixed"
    return draw_up(settings.recipe["network"], model, schema, settings.seed, module, bfloat16)


def build_learner(
    stack: Sequence[Settings], blueprint: Blueprint, device: torch.device, goes_on: bool, separate_heads: bool = False
) -> Learner:
    """One that `goes_on` from a checkpoint has yet to be restored from it."""
    seeds = [settings.seed for settings in stack]
    network = blueprint.build(Randomness(seeds)).to(device)
    network.model.to(device)
    if goes_on and isinstance(network.model, MLP):
        network.layers(network.mean)[0].zero_()  # an input that is new starts with no say
    network.separate_heads = separate_heads
    return recipe.build_learner([settings.recipe for settings in stack], network, Randomness(seeds, device))


def members_that_fit(settings: Settings, blueprint: Blueprint, schema: Schema, stream: Stream | None = None) -> int:
    """How many such jobs the free memory holds. It refuses a job that does not fit alone."""
    if stream is None:
        need = blueprint.footprint(PASS_ROWS, PASS_ROWS)
    else:
        kept = sum(min(stream.replay, stage.examples) for stage in stream.stages)
        kept = min(kept, 2 * stream.replay) if stream.replay_is_total else kept
        rows = stream.largest_minibatch * (2 if stream.replay else 1)
        need = blueprint.footprint(rows, stream.pass_rows) + 8 * kept * schema.width
    if settings.recipe["rehearsal"]["wanted"]:
        gaussians = len(schema.classes) * settings.config["components"] * (settings.config["rank"] + 2)
        need += 3 * 4 * gaussians * schema.width  # a checkpoint copies them twice
    what, remedy = "this model's posterior", "Lower batch_size, freeze some layers, or use method=ewc."
    if hidden := settings.recipe["network"].get("hidden"):
        what = f"hidden={hidden} on {schema.width:,} inputs"
        remedy = "Lower hidden, samples, components or batch_size, or use fewer inputs."
    return require_memory(what, need, remedy, devices.free_memory(stream.device if stream else CPU))


def stack_key(settings: Settings) -> str | None:
    """Equal for jobs that differ only in numbers, and so can train as one model. None for a job that trains alone."""
    config, parts = settings.config, settings.recipe
    if (
        "model" in config
        or config.get("drift")
        or settings.prequential
        or config["trainer"].keys() & {"callbacks", "logger"}
    ):
        return None
    shapes = {name: parts[name] | dict.fromkeys(recipe.per_member_keys(parts[name]), "number") for name in recipe.PARTS}
    shared = [config[key] for key in ("init", "trainer", "cuda_graph", "checkpoint_seconds")]
    shared += [settings.seed] if config.get("class_order") == "shuffled" else []  # a stack shares its tasks
    return json.dumps([parts | shapes, shared], sort_keys=True)
