"""Moving state between a stack and its jobs' checkpoints."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from priorloop.data.schema import Schema
from priorloop.data.stream import Sample, Stream
from priorloop.errors import PriorloopError
from priorloop.methods import Learner
from priorloop.models import ModuleModel
from priorloop.posteriors import state
from priorloop.settings import Settings
from priorloop.storage.checkpoint import Checkpoint, Record


class Place(NamedTuple):
    """Where a learner stands in its data."""

    schema: Schema
    seen_classes: list[int]
    heads: list[list[int]] | None
    kept: Sample | None

    @classmethod
    def in_stream(cls, stream: Stream) -> "Place":
        seen = stream.masks.seen[-1].nonzero().flatten().tolist()
        return cls(stream.scenario.dataset.schema, seen, stream.scenario.heads, stream.memory)


def restore(learner: Learner, schema: Schema, checkpoints: Sequence[Checkpoint]) -> Sample | None:
    """Load a checkpoint into each job, and return their kept examples.

    A new class's weights keep their initial values, and the first prior.
    """
    first, model = checkpoints[0], learner.network.model
    if isinstance(model, ModuleModel):
        first.check_model(model, may_grow=True)
    if first.schema.embedding and schema.embedding:  # a resumed run has looked its encoder up afresh
        first.schema.embedding.check_outputs(schema.embedding.probes)
    states = [each for checkpoint in checkpoints for each in state.by_memory(checkpoint.state_dict)]
    try:
        state.restore(learner, model, states, widths=(first.schema.width, schema.width))
    except state.MisfitError:
        raise PriorloopError(
            f"{first.source} does not fit method={first.config['method']} with these settings."
        ) from None
    learner.minibatches, learner.tasks = first.minibatches, first.tasks
    if not first.replay:
        return None
    kept = zip(*(checkpoint.replay for checkpoint in checkpoints), strict=True)
    inputs, labels = (torch.stack(tensors).to(learner.randomness.device) for tensors in kept)
    return Sample(state.with_new_inputs(inputs, -1, schema.width - first.schema.width), labels)


def snapshot(
    learner: Learner, place: Place, job: int, settings: Settings, record: Record, finished: bool
) -> Checkpoint:
    network, model = learner.network, learner.network.model
    members = range(network.members) if network.memories else [job]
    return Checkpoint(
        config=settings.config,
        network=settings.recipe["network"],
        model=settings.recipe["model"]
        | ({"frozen": model.frozen_digest(), "layers": model.layer_types()} if isinstance(model, ModuleModel) else {}),
        schema=place.schema,
        seen_classes=place.seen_classes,
        heads=place.heads,
        state_dict=state.join_memories([state.export(learner, model, member) for member in members]),
        replay=[tensor[job % len(tensor)].to("cpu", copy=True) for tensor in place.kept or ()],
        minibatches=learner.minibatches,
        tasks=learner.tasks,
        finished=finished,
        record=record,
    )
