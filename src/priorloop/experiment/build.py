"""Building a recipe's parts for a stack of jobs that differ only in numbers."""

from collections.abc import Sequence
from typing import Any

import torch
from hydra.utils import get_object

from priorloop import devices
from priorloop.data.dataset import Dataset
from priorloop.data.scenarios import Curriculum
from priorloop.data.schedule import Schedule
from priorloop.data.schema import Schema
from priorloop.data.stream import Stream
from priorloop.errors import PriorloopError
from priorloop.machine import require_memory
from priorloop.methods import Learner
from priorloop.networks import NETWORKS, build_network
from priorloop.randomness import Randomness
from priorloop.settings.model import Settings, is_number
from priorloop.storage.checkpoint import Checkpoint


def _call(part: dict[str, Any], *arguments: object) -> Any:
    return get_object(part["_target_"])(*arguments, **{key: value for key, value in part.items() if key != "_target_"})


def choose_device(settings: Settings) -> torch.device:
    trainer = settings.config["trainer"]
    accelerator = trainer["accelerator"]
    if settings.config["cuda_graph"]:
        if accelerator == "cpu":
            raise PriorloopError("cuda_graph=true needs a CUDA GPU. Remove it, or trainer.accelerator=cpu.")
        accelerator = "gpu"
    return devices.choose_device(accelerator, trainer["devices"][0] if isinstance(trainer["devices"], list) else 0)


def load_dataset(settings: Settings, origin: Checkpoint | None) -> Dataset:
    dataset: Dataset = _call(settings.recipe["source"], origin.schema if origin else None)
    return dataset


def build_stream(stack: Sequence[Settings], dataset: Dataset, origin: Checkpoint | None) -> Stream:
    recipe, seeds = stack[0].recipe, [settings.seed for settings in stack]
    # Tasks are drawn on the CPU, so that a seed gives the same ones on every device.
    curriculum: Curriculum = _call(recipe["scenario"], dataset, Randomness(seeds))
    earlier = {"earlier_tasks": origin.tasks, "earlier_classes": origin.seen_classes} if origin else {}
    return Stream(curriculum, Schedule(**recipe["schedule"]), seeds, **recipe["stream"] | earlier)


def build_learner(stack: Sequence[Settings], schema: Schema, device: torch.device) -> Learner:
    recipe, seeds = stack[0].recipe, [settings.seed for settings in stack]
    network = build_network(recipe["network"], schema.shape, len(schema.classes), Randomness(seeds)).to(device)

    def part(name: str) -> Any:
        numbers = {
            key: torch.tensor([[float(settings.recipe[name][key])] for settings in stack], device=device)
            for key, value in recipe[name].items()
            if is_number(value)
        }
        return _call(recipe[name] | numbers, network)

    return Learner(network, part("prior"), part("update"), Randomness(seeds, device), **recipe["learner"]).to(device)


def members_that_fit(settings: Settings, stream: Stream) -> int:
    """How many such jobs the free memory holds. It refuses a job that does not fit alone."""
    schema, spec = stream.curriculum.dataset.schema, dict(settings.recipe["network"])
    widths = [schema.width, *spec["hidden"], len(schema.classes)]
    rows = max(min(stage.batch_size, stage.examples) for stage in stream.stages) * (2 if stream.replay else 1)
    kept = sum(min(stream.replay, stage.examples) for stage in stream.stages)
    need = 4 * (NETWORKS[spec.pop("kind")].footprint(widths, rows, **spec) + 2 * kept * schema.width)
    what, remedy = (
        f"hidden={spec['hidden']} on {schema.width:,} inputs",
        "Lower hidden, samples or batch_size, or use fewer inputs.",
    )
    return require_memory(what, need, remedy, devices.free_memory(stream.device))
