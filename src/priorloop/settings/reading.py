"""What a job's settings say about how its data is read."""

import contextlib
import functools
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from priorloop.data.readers import Options, Request, read_file
from priorloop.data.readers.chunk import EncoderOptions
from priorloop.errors import PriorloopError
from priorloop.settings.model import Settings


def source_of(settings: Settings, cache: Path | None = None) -> dict[str, Any]:
    """The recipe's source, with what follows from other keys. Only a job that has a `cache` shows its progress."""
    source, trainer = dict(settings.recipe["source"]), settings.config["trainer"]
    if "encoder" in source:
        progress = trainer["enable_progress_bar"] and cache is not None
        source["encoder"] = EncoderOptions(source["encoder"], trainer["accelerator"], cache, progress)
    if "allow" in source and settings.config.get("drift"):
        source["allow"] = [*source["allow"], "moved"]
    return source


def options_in(source: dict[str, Any]) -> Options:
    return Options(**{each.name: source[each.name] for each in fields(Options) if each.name in source})


def starts_with_pretrained(data: dict[str, Any], encoder: str) -> bool:
    """Whether a new model would read these files through a pretrained one, judged by the first rows."""
    with contextlib.suppress(PriorloopError, OSError):  # reading it in earnest will name the fault
        return _peek(json.dumps(data), encoder, Path(data["train"][0]).stat())
    return False


@functools.lru_cache(64)
def _peek(data: str, encoder: str, _changed: object) -> bool:
    from priorloop.data.encoders import needs_pretrained  # needs torch

    source = json.loads(data)
    options = options_in(source | {"encoder": EncoderOptions(encoder)})
    return needs_pretrained(next(read_file(Path(source["train"][0]), Request.of_first(True, options))), options)
