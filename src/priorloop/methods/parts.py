"""The parts that a method's recipe picks besides its posterior: a prior, an update rule and a loss.

A number in a part's recipe reaches it as a (members, 1) tensor, unless its parameter is annotated `int`. State
that must outlive a checkpoint is an `nn.Buffer` whose first axis is the member, or that starts empty and grows. A
step changes state in place, and reads no value back from the device, so that it can be replayed as a CUDA graph.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from priorloop.batch import Batch, Preview
from priorloop.models import Block, Trace
from priorloop.posteriors import Posterior
from priorloop.randomness import Randomness

N = TypeVar("N", bound=Posterior)
"""The kind of posterior that a part works on."""


@dataclass
class Step(Generic[N]):
    """What parts may look at during one gradient step."""

    network: N
    batch: Batch
    trace: Trace
    randomness: Randomness
    passes: list[tuple[Trace, Tensor]] = field(default_factory=list)
    """The passes that the loss has asked for, each with the logits that it was given."""
    stand_ins: Tensor | None = None
    """(members, 1): the share of the gradient that comes from rehearsal, if any does."""

    def with_stand_ins(self, examples: Tensor | int) -> Tensor | int:
        """How many examples the gradient is the mean of, where so many of them are real."""
        return examples if self.stand_ins is None else examples / (1 - self.stand_ins)

    def logits(self, inputs: Tensor) -> Tensor:
        """For a loss: the logits of other inputs, which its gradient will flow through as well."""
        return self.track(self.network.training_pass(inputs, self.randomness))

    def track(self, trace: Trace) -> Tensor:
        self.passes.append((trace, logits := trace.logits.detach().requires_grad_()))
        return logits


class Part(nn.Module, Generic[N]):
    def __init__(self, network: N) -> None:
        super().__init__()

    def prepare(self, network: N, task_size: int) -> None:
        """Derive what a task's steps need from the state. It is called again on resuming."""

    def preview(self, task: Preview) -> None:
        """Comes before `prepare`, where priorloop runs the loop."""

    def notice(self, network: N, batch: Batch, randomness: Randomness) -> None:
        """Comes before a minibatch's steps, where priorloop runs the loop. Unlike them, it may read from the device."""

    def absorb(self, network: N, data: Iterable[Batch], randomness: Randomness) -> None:
        """θ* ← θ: take the posterior that was just fitted to `data` as the prior."""

    def finish_task(self, network: N) -> None:
        """Forget what belongs to the task that has ended, such as momentum."""


class Prior(Part[N]):
    """What is remembered of earlier data. This base class remembers nothing."""

    def centre(self) -> Tensor | None:
        """The (members, weights) that it pulls towards, if it has learnt any."""
        return None

    def expect_rate(self, rate: float, network: N, task_size: int) -> None:
        """In a user's own loop, comes before each step, with their SGD's rate, or 0 for another optimiser."""

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[N]) -> Tensor:
        """Add the prior's pull to the gradient, in place or not, damped where a step of `rate` would overshoot."""
        return gradient

    def scale(self, change: Tensor, network: N) -> Tensor:
        """Reshape the change that the update rule proposes. An optimiser such as Adam would undo a scaled gradient."""
        return change

    def track(self, gradient: Tensor, change: Tensor) -> None:
        """See the loss's gradient, and the change to the parameters that followed."""

    def cost_terms(self, step: Step[N]) -> dict[str, Tensor]:
        """This minibatch's share of the prior's part in the cost, for the curves."""
        return {}

    def treatment(self, network: N, block: Block) -> str:
        """What is kept of a block, in a few words."""
        return network.treatment(block)


class Update(Part[N]):
    """How a gradient becomes a change to the parameters. This base class is θ ← θ − rate·gradient.

    The rate falls linearly to 0 over the last `anneal` of each task.
    """

    can_overshoot = True
    """Whether a step grows with the gradient. If not, no prior need damp it."""

    def __init__(self, network: N, lr: Tensor, anneal: Tensor | None = None) -> None:
        super().__init__(network)
        self.lr = lr[:, None]
        self.anneal = None if anneal is None else anneal[:, None]

    def annealing(self, step: Step[N]) -> Tensor | float:
        return 1.0 if self.anneal is None else (step.batch.remaining / self.anneal).clamp_(max=1)

    def rate(self, step: Step[N]) -> Tensor:
        """How far a unit of gradient moves each parameter. It broadcasts against `theta`."""
        return self.lr * self.annealing(step)

    def change(self, gradient: Tensor, rate: Tensor, step: Step[N]) -> Tensor:
        return gradient * -rate


class Loss(Part[N]):
    """What a step descends on, written forwards."""

    def forward(self, logits: Tensor, step: Step[N]) -> Tensor:
        """Each member's loss, from the minibatch's (members, classes, samples, examples) logits."""
        raise NotImplementedError

    def value_and_gradient(self, step: Step[N]) -> tuple[Tensor, Tensor]:
        """Autograd carries the loss to the logits of each pass, and the model from there to `theta`."""
        with torch.enable_grad():
            value = self(step.track(step.trace), step)
            traces, logits = zip(*step.passes, strict=True)
            at_logits = torch.autograd.grad(value.sum(), logits, materialize_grads=True)
        first, *rest = map(step.network.gradient, traces, (each.detach() for each in at_logits))
        return value.detach(), sum(rest, first)


def without_overshoot(gradient: Tensor, rate: Tensor, stiffness: Tensor) -> Tensor:
    """Shrink the gradient where rate·stiffness > 1, as there a step would jump the prior's minimum.

    Everywhere else the step is exact, and the loss's stationary points are unchanged.
    """
    return gradient.div_((stiffness * rate).clamp_(min=1))
