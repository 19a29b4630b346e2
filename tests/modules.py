"""Modules such as users bring."""

import torch
from torch import nn


def mlp(classes):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, 12), nn.Sigmoid(), nn.Linear(12, 7), nn.Sigmoid(), nn.Linear(7, classes)
    )


def convnet(shape=(1, 8, 8), classes=10, width=8):
    return nn.Sequential(
        nn.Conv2d(shape[0], width, 3, padding=1),
        nn.BatchNorm2d(width),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(width * shape[1] * shape[2], 32),
        nn.LayerNorm(32),
        nn.ReLU(inplace=True),
        nn.Linear(32, classes),
    )


class Transformer(nn.Module):
    """An embedding, attention, and layers that are frozen, used twice, tied, or bypassed for their weights."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.twice, self.left, self.right, self.bypassed = (nn.Linear(8, 8) for _ in range(4))
        self.right.weight = self.left.weight
        self.head = nn.Linear(8, 3)

    def forward(self, tokens):
        x = self.encoder(self.embedding(tokens)).mean(1)
        x = x + self.twice(torch.tanh(self.twice(self.frozen(x)))) + self.right(torch.tanh(self.left(x)))
        return self.head(x + nn.functional.linear(x, self.bypassed.weight, self.bypassed.bias))


def of_flowers():
    """tests/stored holds checkpoints of it, so it must stay as it is."""
    return nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3))
