"""Moving state between a stack and its members' checkpoints."""

from collections.abc import Sequence

import torch

from priorloop.data.stream import Sample, Stream
from priorloop.errors import PriorloopError
from priorloop.methods import Learner
from priorloop.models import ModuleModel
from priorloop.posteriors import state
from priorloop.settings import Settings
from priorloop.storage.checkpoint import Checkpoint, Record


def restore(learner: Learner, stream: Stream, checkpoints: Sequence[Checkpoint]) -> None:
    """Load a checkpoint into each member. A new class's weights keep their initial values, and the first prior."""
    first, model = checkpoints[0], learner.network.model
    widths = first.schema.width, stream.scenario.dataset.schema.width
    if isinstance(model, ModuleModel):
        first.check_model(model, may_grow=True)
    try:
        state.restore(learner, model, [checkpoint.state_dict for checkpoint in checkpoints], widths=widths)
    except state.MisfitError:
        raise PriorloopError(
            f"{first.source} does not fit method={first.config['method']} with these settings."
        ) from None
    learner.minibatches, learner.tasks = first.minibatches, first.tasks
    if stream.replay and checkpoints[0].replay:
        kept = zip(*(checkpoint.replay for checkpoint in checkpoints), strict=True)
        inputs, labels = (torch.stack(tensors).to(stream.device) for tensors in kept)
        stream.memory = Sample(state.with_new_inputs(inputs, -1, widths[1] - widths[0]), labels)


def snapshot(
    learner: Learner,
    stream: Stream,
    member: int,
    settings: Settings,
    record: Record,
    finished: bool,
) -> Checkpoint:
    """One member's checkpoint."""
    model = learner.network.model
    return Checkpoint(
        config=settings.config,
        network=settings.recipe["network"],
        model=settings.recipe["model"]
        | ({"frozen": model.frozen_digest(), "layers": model.layer_types()} if isinstance(model, ModuleModel) else {}),
        schema=stream.scenario.dataset.schema,
        seen_classes=stream.masks.seen[-1].nonzero().flatten().tolist(),
        heads=stream.scenario.heads,
        state_dict=state.export(learner, model, member),
        replay=[tensor[member % len(tensor)].to("cpu", copy=True) for tensor in stream.memory or ()],
        minibatches=learner.minibatches,
        tasks=learner.tasks,
        finished=finished,
        record=record,
    )
