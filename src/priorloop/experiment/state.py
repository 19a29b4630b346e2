"""Moving state between a stack and its members' checkpoints."""

from collections.abc import Sequence

import torch

from priorloop.data.stream import Sample, Stream
from priorloop.errors import PriorloopError
from priorloop.methods import Learner
from priorloop.settings import Settings
from priorloop.storage.checkpoint import Checkpoint, Record


def restore(learner: Learner, stream: Stream, checkpoints: Sequence[Checkpoint]) -> None:
    """Load a checkpoint into each member.

    New classes only lengthen a tensor, so a stored one fills the leading corner of its place. The rest
    keeps its initial values, and so starts from the first prior.
    """
    state = learner.state_dict()
    for member, checkpoint in enumerate(checkpoints):
        if state.keys() != checkpoint.state_dict.keys():
            raise PriorloopError(
                f"the checkpoint's state does not fit method={checkpoint.config['method']} with these settings."
            )
        for name, stored in checkpoint.state_dict.items():
            state[name][(member, *map(slice, stored.shape))] = stored
    learner.load_state_dict(state)
    if stream.replay and checkpoints[0].replay:
        kept = zip(*(checkpoint.replay for checkpoint in checkpoints), strict=True)
        stream.memory = Sample(*(torch.stack(tensors).to(stream.device) for tensors in kept))


def snapshot(
    learner: Learner,
    stream: Stream,
    member: int,
    settings: Settings,
    record: Record,
    done: int,
    origin: Checkpoint | None,
) -> Checkpoint:
    """One member's checkpoint, after `done` of this run's minibatches."""

    def own(tensor: torch.Tensor) -> torch.Tensor:
        # A copy, since saving a view would save the whole stack.
        return tensor[member % len(tensor)].to("cpu", copy=True)

    return Checkpoint(
        config=settings.config,
        network=settings.recipe["network"],
        schema=stream.curriculum.dataset.schema,
        seen_classes=stream.competition.seen[-1].nonzero().flatten().tolist(),
        heads=stream.curriculum.heads,
        state_dict={name: own(tensor) for name, tensor in learner.state_dict().items()},
        replay=[own(tensor) for tensor in stream.memory or ()],
        minibatches=done + (origin.minibatches if origin else 0),
        tasks=stream.earlier_tasks + sum(stage.stop <= done for stage in stream.stages),
        finished=done == stream.length,
        record=record,
    )
