"""A small residual network under SGD, on MNIST turned by 0°, 90°, 180° and 270°, with one head."""

import torch
from compare import Classifier, compare
from torch import nn

from priorloop.data.sources import mnist

EXAMPLES = 4000


def normed(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.path = nn.Sequential(normed(inputs, outputs, 2), nn.ReLU(True), normed(outputs, outputs))
        self.shortcut = nn.Conv2d(inputs, outputs, 1, 2)

    def forward(self, x):
        return (self.path(x) + self.shortcut(x)).relu_()


def optimise(parameters, steps):
    optimizer = torch.optim.SGD(parameters, 0.05, momentum=0.9, weight_decay=5e-4)
    return [optimizer], [
        {"scheduler": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), "interval": "step"}
    ]


def load(root, validation):
    data = mnist(None, root, validation=0.1, first=None, standardize=True)
    (split,) = data.splits

    def turned(rows, quarters):
        return data.schema.images(data.inputs[rows]).movedim(-1, 1).rot90(quarters, (2, 3)), data.labels[rows]

    judged = split.validation if validation else split.test
    return [turned(split.train.split(EXAMPLES)[task], task) for task in range(4)], [
        turned(judged, task) for task in range(4)
    ]


def resnet(channels, classes):
    stages = [normed(channels, 16, 2), nn.ReLU(True), Residual(16, 32), Residual(32, 64)]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def make_module():
    return Classifier(resnet(1, 10), optimise)


if __name__ == "__main__":
    compare("Residual network, SGD, turned digits", load, make_module, epochs=3, batch_size=64)
