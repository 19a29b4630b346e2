"""From scores to probabilities, by the curve that held-out examples have favoured so far."""

import torch
from torch import Tensor, nn

from priorloop.batch import SHUT_OUT

USUAL_SHARPNESS = 1.5


class Calibration(nn.Module):
    """p = (1 − η)·softmax(T·score) + η/classes, where η is the share of labels that nothing explains.

    It keeps the held-out log loss of each (T, η) on a grid, and uses the least. A weak prior decides before there
    are examples, and keeps T finite while none is wrong.
    """

    def __init__(self, members: int) -> None:
        super().__init__()
        self.sharpness = nn.Buffer(torch.logspace(-1, 1.2, 100), persistent=False)
        self.floors = nn.Buffer(
            torch.tensor([1e-4, 0.003, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3]), persistent=False
        )
        prior = (self.sharpness / USUAL_SHARPNESS).log().square()[:, None] + 20 * self.floors
        self.loss = nn.Buffer(prior.double().repeat(members, 1, 1))

    def note(self, scores: Tensor, seen: Tensor, targets: Tensor, weights: Tensor) -> None:
        """Count (members, classes, examples) scores, with a weight for each example. Only `seen` classes compete."""
        own, mask = (scores * targets).sum(1), (~seen * SHUT_OUT)[:, :, None]
        right = torch.stack([(each * own - (each * scores + mask).logsumexp(1)).exp() for each in self.sharpness], 1)
        likelihood = torch.lerp(right[..., None], 1 / seen.sum(1).view(-1, 1, 1, 1), self.floors)
        self.loss.sub_((likelihood.log() * weights[:, None, :, None]).sum(2))

    def forward(self, scores: Tensor, seen: Tensor) -> Tensor:
        """Log-probabilities, for (members, classes, samples, examples) scores."""
        best, seen = self.loss.flatten(1).argmin(1).view(-1, 1, 1, 1), seen[:, :, None, None]
        sharpness, floor = self.sharpness[best // len(self.floors)], self.floors[best % len(self.floors)]
        probabilities = (sharpness * scores + ~seen * SHUT_OUT).softmax(1)
        return torch.lerp(probabilities, seen / seen.sum(1, keepdim=True).clamp(min=1), floor).clamp(min=1e-30).log()
