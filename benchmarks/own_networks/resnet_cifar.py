"""resnet.py's network and optimiser, on cnn.py's tasks."""

from cnn import TASKS, WithHeads, load
from compare import Classifier, compare
from resnet import optimise, resnet


def make_module():
    return Classifier(WithHeads(resnet(3, 10 * TASKS)), optimise)


if __name__ == "__main__":
    compare("Residual network, SGD, CIFAR-100 heads", load, make_module, epochs=3, batch_size=64)
