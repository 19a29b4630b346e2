"""The live learner, which every driver shares: our Trainer, the user's, and a bare loop."""

import collections
import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.batch import Batch, Preview
from priorloop.methods.drift import Fading
from priorloop.methods.losses import Likelihood
from priorloop.methods.parts import Loss, Part, Prior, Step, Update
from priorloop.methods.rehearsal import Rehearsal
from priorloop.models import MLP, ModuleModel
from priorloop.models.modes import running_norms
from priorloop.posteriors import KroneckerPosterior, Posterior
from priorloop.randomness import Randomness

LONGEST_STEP = 0.05
"""Of the weights' length, while running statistics are held. A norm that no longer adapts sharpens the loss."""


class Learner(nn.Module):
    """Descends on the loss plus the prior's penalty, for every member of a stack.

    A driver calls `begin_task`, `learn` for each minibatch, `absorb` whenever θ* ← θ is due, and `end_task`.
    """

    def __init__(
        self,
        network: Posterior,
        prior: Prior[Any],
        update: Update[Any],
        randomness: Randomness,
        loss: Loss[Any] | None = None,
        rehearsal: Rehearsal | None = None,
        recursion: str = "none",
        steps: int = 1,
        warm_start: int = 0,
    ) -> None:
        """θ* ← θ is due after each "task" or "minibatch", or never. `warm_start` minibatches go unsampled."""
        super().__init__()
        self.network, self.prior, self.update, self.loss = network, prior, update, loss or Likelihood(network)
        self.rehearsal = rehearsal or Rehearsal(network)
        self._parts: list[Part[Any]] = [prior, update, self.loss, self.rehearsal]
        if network.memories and isinstance(network, KroneckerPosterior):
            self._parts.append(Fading(network, by_task=recursion == "task"))
        self.randomness, self.recursion, self.steps, self.warm_start = randomness, recursion, steps, warm_start
        self.minibatches = self.tasks = 0
        """How many it has learnt in its whole life."""
        self._holds_statistics = False
        self.tracks_steps = type(prior).track is not Prior.track
        # Inference mode trims every operation's overhead, but it rules out autograd, which an outside part may use.
        ours = all(type(part).__module__.startswith("priorloop.") for part in (prior, update))
        self._inference = ours and type(self.loss) is Likelihood and isinstance(network.model, MLP)

    def begin_task(self, size: int, preview: Preview | None = None) -> None:
        """Start or resume a task of `size` examples."""
        # Running statistics would forget whatever the prior does.
        self._holds_statistics = self.network.model.hold_statistics(self.recursion != "none" and self.tasks > 0)
        for part in self._parts if preview else ():
            part.preview(preview)  # type: ignore[arg-type]
        self.network.rehearsed = self.rehearsal.share is not None and isinstance(self.network.model, MLP)
        for part in self._parts:
            part.prepare(self.network, self.rehearsal.task_size(size))

    def learn(self, batch: Batch, take_step: Callable[[Batch, bool], Tensor] | None = None) -> list[Tensor]:
        """Take a minibatch's steps, and return each member's loss before each. `take_step` stands in for `step`."""
        self.randomness.seek("step", self.minibatches)
        for part in self._parts:
            part.notice(self.network, batch, self.randomness)
        losses = [(take_step or self.step)(batch, self.minibatches < self.warm_start) for _ in range(self.steps)]
        self.minibatches += 1
        return losses

    def step(self, batch: Batch, warm: bool = False, costs: dict[str, Tensor] | None = None) -> Tensor:
        """The one training step of every method. The cost's terms are added to `costs`."""
        network, prior, update = self.network, self.prior, self.update
        with torch.inference_mode() if self._inference else contextlib.nullcontext():
            trace = network.training_pass(batch.inputs, self.randomness, sampled=not warm)
            step = Step(network, batch, trace, self.randomness)
            loss, gradient = self.loss.value_and_gradient(step)
            gradient = self.rehearsal.mix(gradient, step)
            if costs is not None:
                costs.update(likelihood_term=loss * batch.size, **prior.cost_terms(step))
            rate = update.rate(step)
            pulled = gradient if warm else self.pull(gradient, rate if update.can_overshoot else 0 * rate, step)
            proposed = update.change(pulled, rate, step)
            self.move(_shortened(proposed, network) if self._holds_statistics else proposed, gradient)
        return loss

    def pull(self, gradient: Tensor, rate: Tensor, step: Step[Any]) -> Tensor:
        """The half of a step that comes before the optimiser. `gradient` survives it if `move` will need it."""
        return self.prior.regularise(gradient.clone() if self.tracks_steps else gradient, rate, step)

    def move(self, proposed: Tensor, gradient: Tensor) -> None:
        """The half that comes after."""
        change = self.prior.scale(proposed, self.network)
        self.prior.track(gradient, change)
        self.network.move(change)

    def absorb(self, data: Iterable[Batch]) -> None:
        """θ* ← θ, unless the method has no recursion. Each part may go through `data` once or more."""
        for part in [self.rehearsal] if self.recursion == "none" else self._parts:
            part.absorb(self.network, data, self.randomness)

    def end_task(self) -> None:
        for part in self._parts:
            part.finish_task(self.network)
        self.tasks += 1

    def treatment(self) -> list[str]:
        """How each kind of a module's layers is treated, a line each. The MLP needs none."""
        if not isinstance(model := self.network.model, ModuleModel):
            return []
        groups = collections.defaultdict(list)
        for block in model.blocks:
            groups[f"{block.layer}: {self.prior.treatment(self.network, block)}"].append(block.name)
        statistics = "follow the data" if self.recursion == "none" else "fixed after the first task"
        groups[f"Running statistics: {statistics}"] = list(running_norms(model.module))
        groups["Frozen: left alone, and not stored"] = list(model.frozen())
        more = {how: f" and {len(names) - 3} more" if len(names) > 3 else "" for how, names in groups.items()}
        return [f"{how} ({', '.join(names[:3])}{more[how]})" for how, names in groups.items() if names]


def _shortened(change: Tensor, network: Posterior) -> Tensor:
    """To at most the LONGEST_STEP."""
    share: Tensor = LONGEST_STEP * network.mean.norm() / change[:, 0].norm()
    return change * share.nan_to_num(1).clamp(max=1)
