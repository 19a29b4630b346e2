"""Bringing a checkpoint's content from each released format to the next."""

import itertools
import math
import re
from typing import Any

import torch

Content = dict[str, Any]


def _to_format_2(content: Content) -> Content:
    """Format 1 has only MLPs. It keeps all weights in one row, and numbers its Kronecker factors."""
    network, schema, old = content["network"], content["schema"], dict(content["state_dict"])
    inputs = [] if "features" in network else [math.prod(schema["shape"])]  # random features are no block
    widths = [*inputs, *network["hidden"], len(schema["classes"])]
    shapes = [(outputs, width + 1) for width, outputs in itertools.pairwise(widths)]
    sizes = list(map(math.prod, shapes))
    if network["kind"] == "kronecker" and "prior.anchor" in old and "prior.precision" not in old:
        old["prior.pull"] = torch.zeros_like(old["prior.anchor"])  # it is worked out when the task resumes
    state = {}
    for name, tensor in old.items():
        if numbered := re.fullmatch(r"(.*)\.layer_(factors|inverses)\.(\d+)\.(.*)", name):
            owner, kind, index, side = numbered.groups()
            name = f"{owner}.{'sums' if kind == 'factors' else 'inverted'}.[layer{int(index) + 1}].{side}"
        if tensor.shape[-1:] == (sum(sizes),):
            for number, (piece, shape) in enumerate(zip(tensor.split(sizes, -1), shapes, strict=True), 1):
                state[f"{name}:layer{number}"] = piece.unflatten(-1, shape).clone()
        else:
            state[name] = tensor
    return content | {"state_dict": state, "model": {"name": "mlp"}}


MIGRATIONS = [_to_format_2]
"""The first takes format 1, the second format 2, and so on."""
