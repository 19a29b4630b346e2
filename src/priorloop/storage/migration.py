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
    return content | {"state_dict": state, "model": {"name": "mlp"}, "schema": _schema_of_format_2(schema)}


def _schema_of_format_2(schema: Content) -> Content:
    """Format 1 scales each value and holds it within ±30, which for a table is one ramp a column."""
    shape, names, shift, scale = (schema[key] for key in ("shape", "columns", "shift", "scale"))
    encoder = {key: schema[key] for key in ("shape", "byte_valued", "shift", "scale")}
    if len(shape) == 1:
        # Its inputs are in the order of the columns' names.
        order = sorted(range(shape[0]), key=lambda place: names[place].casefold() if names else place)
        encoder = {
            "columns": [
                {"name": name, "kind": "numbers", "whole": False} for name in names or map(str, range(1, shape[0] + 1))
            ],
            "named": bool(names),
            "style": (),
            "width": shape[0],
            "ramps": (
                torch.stack([shift - 30 / scale, shift + 30 / scale, shift, scale])[:, order],
                torch.stack([torch.tensor(order), torch.arange(shape[0])]),
                {},
            ),
            "widest_factor": math.inf,
        }
    kept = {key: schema[key] for key in ("classes", "label")}
    return kept | {"kind": "table" if len(shape) == 1 else "pixels", "encoder": encoder, "history": {}}


MIGRATIONS = [_to_format_2]
"""The first takes format 1, the second format 2, and so on."""
