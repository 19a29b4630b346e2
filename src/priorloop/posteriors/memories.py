"""For data that drifts, one model is several members that forget at different rates."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

FADE = 0.997
"""What is left of a member's recent loss after each further example."""
SHARPNESS = 20


class Memories(nn.Module):
    """Mixes the members' logits, with weights ∝ exp(−20·(loss − least)/least).

    The loss is the recent squared error on examples that had yet to be learnt. `rates` run from 0, which never
    forgets, upwards. What they mean is the posterior's own affair.
    """

    def __init__(self, rates: Sequence[float]) -> None:
        super().__init__()
        self.rates = nn.Buffer(torch.tensor(rates, dtype=torch.float64)[:, None, None], persistent=False)
        self.loss = nn.Buffer(torch.full((len(rates),), 0.5, dtype=torch.float64))
        self.examples = nn.Buffer(torch.ones_like(self.loss))
        """The same faded sum, of ones."""

    def note(self, errors: Tensor) -> None:
        """Count (members, classes, examples) errors."""
        count, loss = errors.shape[2], self.loss
        torch.add((errors * errors).sum((1, 2)), loss, alpha=FADE**count, out=loss)
        self.examples.mul_(FADE**count).add_(count)

    def weights(self) -> Tensor:
        loss = self.loss
        return (loss * (-SHARPNESS / max(min(loss.tolist()), 1e-100))).softmax(0)

    def mix(self, logits: Tensor) -> Tensor:
        return (self.weights().to(logits.dtype) @ logits.flatten(1)).view(1, *logits.shape[1:])
