"""The two kinds of part that a method's recipe picks besides its network: a prior and an update rule.

Every number in a part's recipe reaches it as a (members, 1) tensor. State that must outlive a
checkpoint is an `nn.Buffer` whose first axis is the member. A step changes state in place, and reads no
value back from the device, so that it can be replayed as a CUDA graph.
"""

from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor, nn

from priorloop.batch import Batch
from priorloop.networks import Network, Trace
from priorloop.randomness import Randomness

N = TypeVar("N", bound=Network)
"""The kind of network that a part works on."""


class Step(NamedTuple, Generic[N]):
    """What parts may look at during one gradient step."""

    network: N
    batch: Batch
    trace: Trace
    randomness: Randomness


class Prior(nn.Module, Generic[N]):
    """What is remembered of earlier data. This base class remembers nothing."""

    def __init__(self, network: N) -> None:
        super().__init__()

    def prepare(self, network: N, task_size: int) -> None:
        """Derive what a task's steps need from the state. It is called again on resuming."""

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[N]) -> Tensor:
        """Add the prior's pull to the NLL's gradient, damped where a step of `rate` would overshoot."""
        return gradient

    def track(self, gradient: Tensor, change: Tensor) -> None:
        """See the NLL's gradient, and the change to the parameters that followed."""

    def absorb(self, network: N, data: Iterable[Batch], randomness: Randomness) -> None:
        """θ* ← θ: take the posterior that was just fitted to `data` as the prior."""

    def cost_terms(self, step: Step[N]) -> dict[str, Tensor]:
        """This minibatch's share of the prior's part in the cost, for the curves."""
        return {}


class Update(nn.Module, Generic[N]):
    """How a gradient becomes a change to the parameters. This base class is θ ← θ − rate·gradient.

    The rate falls linearly to 0 over the last `anneal` of each task.
    """

    def __init__(self, network: N, lr: Tensor, anneal: Tensor | None = None) -> None:
        super().__init__()
        self.lr = lr[:, None]
        self.anneal = None if anneal is None else anneal[:, None]

    def annealing(self, step: Step[N]) -> Tensor | float:
        return 1.0 if self.anneal is None else (step.batch.remaining / self.anneal).clamp_(max=1)

    def rate(self, step: Step[N]) -> Tensor:
        """How far a unit of gradient moves each parameter. It broadcasts against `theta`."""
        return self.lr * self.annealing(step)

    def change(self, gradient: Tensor, rate: Tensor, step: Step[N]) -> Tensor:
        return gradient * -rate

    def finish_task(self, network: N) -> None:
        """Forget what belongs to the task that has ended, such as momentum."""


def without_overshoot(gradient: Tensor, rate: Tensor, stiffness: Tensor) -> Tensor:
    """Shrink the gradient where rate·stiffness > 1, as there a step would jump the prior's minimum.

    Everywhere else the step is exact, and the loss's stationary points are unchanged.
    """
    return gradient.div_((stiffness * rate).clamp_(min=1))
