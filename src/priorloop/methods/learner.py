"""The one training step that every method shares."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from priorloop.batch import Batch
from priorloop.methods.parts import Prior, Step, Update
from priorloop.networks import Network
from priorloop.networks.likelihood import negative_log_likelihood
from priorloop.randomness import Randomness


class Learner(nn.Module):
    """Descends on loss = NLL + the prior's penalty, for every member of a stack."""

    def __init__(
        self,
        network: Network,
        prior: Prior[Any],
        update: Update[Any],
        randomness: Randomness,
        steps: int = 1,
        warm_start: int = 0,
    ) -> None:
        """Each minibatch gets `steps` steps. The first `warm_start` train an ordinary network."""
        super().__init__()
        self.network = network
        self.prior = prior
        self.update = update
        self.randomness = randomness
        self.steps = steps
        self.warm_start = warm_start
        # Inference mode trims every operation's overhead, but a part from outside might use autograd.
        self._inference = all(type(part).__module__.startswith("priorloop.") for part in (prior, update))

    def step(self, batch: Batch, warm: bool = False, costs: dict[str, Tensor] | None = None) -> Tensor:
        """Take one step, and return each member's NLL before it. The cost's terms are added to `costs`."""
        with torch.inference_mode(self._inference):
            return self._step(batch, warm, costs)

    def _step(self, batch: Batch, warm: bool, costs: dict[str, Tensor] | None) -> Tensor:
        network = self.network
        trace = network.forward(batch.inputs) if warm else network.training_pass(batch.inputs, self.randomness)
        step = Step(network, batch, trace, self.randomness)
        loss, at_logits = negative_log_likelihood(trace.logits, batch)
        if costs is not None:
            costs.update(likelihood_term=loss * batch.size, **self.prior.cost_terms(step))
        gradient = network.gradient(trace, at_logits)
        rate = self.update.rate(step)
        regularised = gradient if warm else self.prior.regularise(gradient, rate, step)
        change = self.update.change(regularised, rate, step)
        self.prior.track(gradient, change)
        network.move(change)
        return loss

    def absorb(self, data: Iterable[Batch]) -> None:
        self.prior.absorb(self.network, data, self.randomness)
