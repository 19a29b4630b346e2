"""`kron` under a prior on the weights whose strength the data chooses."""

from typing import Any

import torch
from torch import Tensor, nn

from priorloop.algebra import diagonal, eigenvalues
from priorloop.batch import Batch, Preview
from priorloop.methods.curvature import kronecker_sums, summed
from priorloop.methods.kron import KroneckerPrior
from priorloop.methods.parts import Step
from priorloop.posteriors import KroneckerPosterior, Posterior
from priorloop.randomness import Randomness

FIRST, WEAKEST, STRONGEST = 3.0, 0.01, 1000.0
STRONGEST_A_ROW = 0.25
"""A stronger prior than a handful of rows can resist shrinks the weights to 0, which then calls for a stronger one."""
MOST_GROWTH = 10
"""A weaker prior moves the old mode to W*·α*/α, where the old data's curvature no longer holds."""
REVIEWS, REVIEWED_SHARE = 5, 0.7
"""α is set so many times in a task, evenly over this first share of its steps."""


class _Evidence(nn.Module):
    def __init__(self, network: Posterior) -> None:
        super().__init__()
        self.precision = nn.Buffer(network.mean.new_full((network.members, 1, 1), FIRST))
        self.absorbed_precision = nn.Buffer(torch.zeros_like(self.precision))
        self.class_counts = nn.Buffer(network.mean.new_zeros(network.members, network.model.classes))


class EvidencePrior(KroneckerPrior):
    """All weights have the prior N(0, 1/α), and α climbs the Laplace evidence (MacKay 1992; Immer et al. 2021).

    α ← τ·γ/‖W‖², where γ = Σ h/(h + α) counts the weights that the data determines, and the h are the eigenvalues
    of G ⊗ S over all rows so far. Where classes separate cleanly, the posterior's mode is far less sure than its
    mass. So τ = √(1.5·the predictions' Gini impurity / the labels'), from 0.15 to 1, weakens the prior there.
    Earlier tasks' α* is part of their posterior, so the pull gains (α·Δ + (α − α*)·W*)/n.
    """

    def __init__(self, network: KroneckerPosterior, **numbers: Any) -> None:
        super().__init__(network, decay=torch.zeros_like(numbers["lr"]), **numbers)
        self.evidence = _Evidence(network)

    def preview(self, task: Preview) -> None:
        self._task = task
        self._due = {round(task.minibatches * REVIEWED_SHARE * (each + 1) / REVIEWS) for each in range(REVIEWS)}
        rows = (self.evidence.class_counts + task.class_counts).sum(1)[:, None, None]
        self._strongest = (STRONGEST_A_ROW * rows).clamp(max=STRONGEST)
        self.evidence.precision.clamp_(max=self._strongest)

    def prepare(self, network: KroneckerPosterior, task_size: int) -> None:
        super().prepare(network, task_size)
        self._task_size, self._inward = task_size, torch.empty_like(network.theta)
        self._set_pull()

    def notice(self, network: KroneckerPosterior, batch: Batch, randomness: Randomness) -> None:
        if round(self._task.minibatches * (1 - float(batch.remaining))) in self._due:
            self._review(network, batch.task_size, randomness.fork("evidence"))
            self._set_pull()

    def regularise(self, gradient: Tensor, rate: Tensor, step: Step[KroneckerPosterior]) -> Tensor:
        return super().regularise(gradient, rate, step).add_(self._inward)

    def finish_task(self, network: KroneckerPosterior) -> None:
        self.evidence.absorbed_precision.copy_(self.evidence.precision)
        self.evidence.class_counts.add_(self._task.class_counts)

    def _review(self, network: KroneckerPosterior, task_size: Tensor, randomness: Randomness) -> None:
        sums = summed(network, self._task.sample, lambda batch: kronecker_sums(network, batch, randomness))
        precision, determined, outputs = self.evidence.precision, torch.zeros_like(self.lr), []
        for factors, of_inputs, of_outputs in zip(network.factors, sums, sums[len(network.factors) :], strict=False):
            outputs.append((factors.outputs + of_outputs) / (network.count + task_size))
            curvatures = eigenvalues(outputs[-1])[:, :, None] * eigenvalues(factors.inputs + of_inputs)[:, None]
            determined += (curvatures / (curvatures + precision)).sum((1, 2), keepdim=True)
        shares = nn.functional.normalize(self.evidence.class_counts + self._task.class_counts, p=1)
        # The head's G is the mean of diag(p) − p·pᵀ, so its trace is the predictions' impurity.
        impurity = diagonal(outputs[len(network.model.layers) - 1]).sum(1) / (1 - shares.square().sum(1))
        temper = (1.5 * impurity).sqrt().clamp(0.15, 1)[:, None, None]
        chosen = (temper * determined / network.theta.square().sum((1, 2), keepdim=True)).clamp(min=WEAKEST)
        chosen = chosen.minimum(self._strongest)
        precision.copy_(torch.where(determined > 0, chosen, precision))  # one class alone determines nothing

    def _set_pull(self) -> None:
        """In place, for CUDA graphs. The prior's own step must not overshoot, as it would on a handful of rows."""
        now, absorbed = self.evidence.precision, self.evidence.absorbed_precision
        self._decay.copy_((now / self._task_size).minimum(1 / self.lr))
        torch.mul(self._decay * (1 - (absorbed / now).clamp(max=MOST_GROWTH)), self.anchor[:, None], out=self._inward)


def kronecker_prior(network: KroneckerPosterior, decay: Tensor | str, **numbers: Any) -> KroneckerPrior:
    """`decay` is a number, or "auto"."""
    if isinstance(decay, str):
        return EvidencePrior(network, **numbers)
    return KroneckerPrior(network, decay=decay, **numbers)
