"""A model is a function of the weights. There are two: the stacked MLP, and any `nn.Module`."""

from priorloop.models.base import Block, Model, Noise, Trace
from priorloop.models.convnets import BUILT_IN
from priorloop.models.mlp import MLP
from priorloop.models.module import ModuleModel

__all__ = ["BUILT_IN", "MLP", "Block", "Model", "ModuleModel", "Noise", "Trace"]
