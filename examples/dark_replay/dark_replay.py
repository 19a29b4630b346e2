"""DER++ (Buzzega et al. 2020), as a loss from outside the package. Its memory grows as each task ends."""

import torch
from torch import nn

from priorloop.methods import Likelihood, cross_entropy


def pick(tensor, chosen):
    """Each member's chosen examples, which lie along the last axis."""
    return tensor.take_along_dim(chosen.view(len(chosen), *[1] * (tensor.ndim - 2), -1), -1)


class DarkReplay(Likelihood):
    """NLL + α·mean (logits − kept logits)² + β·NLL, where the last two are on kept examples."""

    def __init__(self, network, size: int, alpha, beta):
        super().__init__(network)
        self.size, self.alpha, self.beta = size, alpha[:, 0], beta[:, 0]
        self.inputs, self.targets, self.logits = (nn.Buffer(torch.empty(0)) for _ in range(3))

    def absorb(self, network, data, randomness):
        inputs, targets = (torch.cat(each, -1) for each in zip(*(batch[:2] for batch in data), strict=True))
        chosen = randomness.permutation(targets.shape[-1])[:, : self.size].expand(network.members, -1)
        self.inputs = torch.cat([self.inputs, inputs := pick(inputs, chosen)], -1)
        self.targets = torch.cat([self.targets, pick(targets, chosen)], -1)
        self.logits = torch.cat([self.logits, network.logits(inputs)], -1)

    def forward(self, logits, step):
        loss = super().forward(logits, step)
        if not self.inputs.numel():
            return loss
        first, second = (step.randomness.permutation(self.inputs.shape[-1])[:, : step.batch.size] for _ in range(2))
        drift = step.logits(pick(self.inputs, first)) - pick(self.logits, first)
        recalled = cross_entropy(step.logits(pick(self.inputs, second)), pick(self.targets, second))
        return loss + self.alpha * drift.square().mean((1, 2, 3)) + self.beta * recalled
