"""Your own LightningModule learns three permutations of the digits, with and without the callback."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import priorloop


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 100), nn.LayerNorm(100), nn.ReLU(), nn.Linear(100, 10))

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


def accuracy_on_the_first_task(callbacks):
    torch.manual_seed(0)
    module = Classifier()
    for order in [torch.arange(64), torch.randperm(64), torch.randperm(64)]:
        loader = DataLoader(TensorDataset(x[:1400, order], y[:1400]), batch_size=50, shuffle=True)
        trainer = lightning.Trainer(
            max_epochs=5, devices=1, callbacks=callbacks, logger=False, enable_checkpointing=False
        )
        trainer.fit(module, loader)
    return (module(x[1400:]).argmax(1) == y[1400:]).float().mean().item()


pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
plain = accuracy_on_the_first_task([])
protected = accuracy_on_the_first_task([priorloop.PriorRecursionCallback(method="kron")])
print(f"After two more tasks, the first is at {plain:.0%} without the callback, and {protected:.0%} with it.")
