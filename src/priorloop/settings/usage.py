"""Refusing a typed key that would silently do nothing."""

import difflib
from collections.abc import Sequence
from typing import Any

from priorloop.errors import PriorloopError
from priorloop.settings.arguments import key_of
from priorloop.settings.values import KNOWN_KEYS, TRAINER_KEYS

MLP_KEYS = ("hidden", "activation", "dropout", "init_scale", "init_sd")
REHEARSAL_KEYS = {"components", "rank"}


def refuse_unused(overrides: Sequence[str], config: dict[str, Any], used: set[str]) -> None:
    for key in map(key_of, overrides):
        if key not in used:
            raise PriorloopError(_why_unused(key, config, used))


def _why_unused(key: str, config: dict[str, Any], used: set[str]) -> str:
    if key in KNOWN_KEYS:
        owner = f"method={config['method']}"
        if key.startswith("data."):
            owner = f"data={config['data']['name']}"
        elif key.startswith(("model.", "absorbed_examples")) or (key in MLP_KEYS and "model" in config):
            owner = f"model={config.get('model', {'name': 'mlp'})['name']}"
        elif key in REHEARSAL_KEYS and "rehearsal" in config:
            owner = "rehearsal=false"
        elif key in ("tasks", "angle", "at_once", "class_order"):
            owner = f"scenario={config['scenario']}"
        return f"{owner} does not use {key}, so it would change nothing. Remove it, or choose another."
    if key.startswith("trainer."):
        return (
            f"{key} is not allowed, since priorloop runs the stream itself (see epochs, tasks and batch_size). "
            f"The trainer takes: {', '.join(sorted(TRAINER_KEYS))}."
        )
    close = difflib.get_close_matches(key, sorted(KNOWN_KEYS | used), n=1)
    return f"there is no key {key}. " + (f"Did you mean {close[0]}?" if close else "See --help.")
