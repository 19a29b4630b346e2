"""The softmax likelihood. Logits are (members, classes, samples, examples)."""

from torch import Tensor

from priorloop.batch import Batch
from priorloop.randomness import Randomness


def negative_log_likelihood(logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Each member's NLL, averaged over samples and examples, and its gradient at the logits."""
    log_probabilities = batch.masked(logits).log_softmax(1)
    targets = batch.targets[:, :, None]
    count = logits.shape[2] * logits.shape[3]
    loss = (log_probabilities * targets).sum((1, 2, 3)).div_(-count)
    return loss, log_probabilities.exp_().sub_(targets).div_(count)


def fisher_probe(logits: Tensor, batch: Batch, randomness: Randomness) -> Tensor:
    """A random g at the logits with E[g·gᵀ] = diag(p) − p·pᵀ, the softmax's Fisher.

    g = e − p·Σe, where e = ±√p with random signs. That is far less noisy than drawing a label.
    """
    probabilities = batch.masked(logits).softmax(1)
    signs = randomness.bernoulli(0.5, *logits.shape[1:]).mul_(2).sub_(1)
    spread = probabilities.sqrt() * signs
    return spread - probabilities * spread.sum(1, keepdim=True)
