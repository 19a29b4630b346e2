"""Point weights, which every other posterior builds on."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from priorloop.models import Block, Model, Trace
from priorloop.posteriors.memories import Memories
from priorloop.randomness import Randomness

PREDICTIVE_SAMPLES = 32


class Posterior(nn.Module):
    """A model with its weights, for each member of a stack. Parts of methods know it as the `network`.

    All parameters lie in `theta`, (members, rows, weights), so an update is one operation for the whole
    network. Row 0 holds the mean weights.
    """

    def __init__(self, model: Model, randomness: Randomness) -> None:
        super().__init__()
        self.model, self.members = model, randomness.members
        mean = model.initial_weights(randomness).expand(self.members, -1)
        self.theta = nn.Parameter(mean[:, None].clone(), requires_grad=False)
        self.memories: Memories | None = None
        """Where there are any, the members are one job's, and their answers are mixed."""
        self.separate_heads = False
        """Whether each task's classes compete only among themselves."""
        self.rehearsed = False
        """Whether stand-ins can be trusted to hold the old classes against a new one, in this task."""
        self.sum_over_processes: Callable[[Tensor], Tensor] = _alone
        """Completes a sum over this process's examples, where several processes share a task."""

    @property
    def mean(self) -> Tensor:
        return self.theta[:, 0]

    def layers(self, flat: Tensor) -> list[Tensor]:
        """View (members, weights) as one matrix per block."""
        return self.model.split(flat)

    def flatten(self, layers: Sequence[Tensor]) -> Tensor:
        return self.model.join(layers)

    def go_live(self, earlier: "Posterior | None") -> None:
        """It will learn a few examples at a time, in place of an `earlier` one that lacked only some classes."""

    def move(self, change: Tensor) -> None:
        self.theta.add_(change)

    def forward(self, inputs: Tensor) -> Trace:
        """A pass through the mean weights, which records each layer's inputs."""
        return self.model.forward(self.mean, inputs)

    def logits(self, inputs: Tensor) -> Tensor:
        """The mean weights' logits alone."""
        return self.model.logits(self.mean, inputs)

    def answer(self, inputs: Tensor) -> Tensor:
        """Each job's logits, under the mean weights."""
        return self.mixed(self.logits(inputs))

    def tempered(self, inputs: Tensor) -> Tensor:
        """The `answer`, softened by whatever uncertainty costs nothing to know."""
        return self.answer(inputs)

    def predictive(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        """Each job's `sampler`."""
        sampler = self.sampler(randomness)
        return lambda inputs: self.mixed(sampler(inputs)).float()

    def mixed(self, logits: Tensor) -> Tensor:
        return logits if self.memories is None else self.memories.mix(logits)

    def by_job(self, values: Tensor) -> Tensor:
        """From a row for each member to one for each job, which is its best memory's."""
        return values if self.memories is None else values[self.memories.loss.argmin()][None]

    def training_pass(self, inputs: Tensor, randomness: Randomness, sampled: bool = True) -> Trace:
        """The pass that gradients are taken through. Unless `sampled`, it is through the mean weights."""
        return self.model.training_pass(self.mean, inputs, randomness)

    def deltas(self, trace: Trace, at_logits: Tensor) -> list[Tensor]:
        """Carry each example's gradient from the logits to every layer's outputs."""
        return trace.deltas(at_logits)

    def gradient(self, trace: Trace, at_logits: Tensor) -> Tensor:
        """The gradient at `theta`, given the gradient at the logits."""
        return trace.gradient(at_logits)

    def sampler(self, randomness: Randomness) -> Callable[[Tensor], Tensor]:
        """The posterior predictive: a function from inputs to logits.

        All examples share its noise, so that no prediction depends on the rest of its batch.
        """
        return self.logits

    def novelty(self, inputs: Tensor) -> Tensor | None:
        """(members, examples): the share of the training examples that are more familiar, where that is known."""
        return None

    def standard_deviation(self) -> Tensor | None:
        """Each weight's posterior σ, as (members, weights), where there is one."""
        return None

    def describe(self) -> dict[str, dict[str, Tensor]]:
        """By block, its distribution's parameters, each with the member axis."""
        flat = {"mean": self.mean} | ({} if (sd := self.standard_deviation()) is None else {"sd": sd})
        by_name = {name: self.layers(values) for name, values in flat.items()}
        return {
            block.name: {name: layers[index] for name, layers in by_name.items()}
            for index, block in enumerate(self.model.blocks)
        }

    def treatment(self, block: Block) -> str:
        return "point weights"

    def multiplications(self) -> int:
        """The work of one member's training pass, for one example."""
        return self.model.multiplications()

    @classmethod
    def footprint(cls, model: Model, rows: int, pass_rows: int, **arguments: Any) -> int:
        """An upper estimate of one member's floats, for minibatches of `rows` and passes of `pass_rows`."""
        return 16 * model.size + 4 * model.activations() * rows


def _alone(total: Tensor) -> Tensor:
    return total
