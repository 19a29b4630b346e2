"""A CNN with BatchNorm under AdamW, on five tasks of ten CIFAR-100 classes, with a head for each."""

import torch
from compare import Classifier, compare
from torch import nn

from priorloop.data.cifar import cifar

TASKS = 5


class WithHeads(nn.Module):
    """An example's task rides along in a fourth channel, so that a joint minibatch can mix tasks."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        other_head = torch.arange(10 * TASKS, device=x.device) // 10 != x[:, 3, 0, :1]
        return self.network(x[:, :3]).masked_fill(other_head, -torch.inf)


def optimise(parameters, steps):
    optimizer = torch.optim.AdamW(parameters, 2e-3)
    return [optimizer], [
        {"scheduler": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), "interval": "step"}
    ]


def load(root, validation):
    data = cifar(None, 100, root, 0.1 if validation else 0)

    def tasks(rows):
        for task in range(TASKS):
            own = rows[data.labels[rows] // 10 == task]
            images = data.schema.images(data.inputs[own])
            yield nn.functional.pad(images, (0, 1), value=task).movedim(-1, 1), data.labels[own]

    (split,) = data.splits
    return list(tasks(split.train)), list(tasks(split.validation if validation else split.test))


def make_module():
    network = nn.Sequential()
    for inputs, outputs in (3, 16), (16, 32), (32, 64):
        network.extend([nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)])
    network.extend([nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Dropout(0.3), nn.Linear(128, 10 * TASKS)])
    return Classifier(WithHeads(network), optimise)


if __name__ == "__main__":
    compare("CNN with BatchNorm, AdamW", load, make_module, epochs=6, batch_size=64)
