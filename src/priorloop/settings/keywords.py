"""Settings from Python's keyword arguments."""

import functools
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from priorloop.data.readers.chunk import EncoderOptions, Options, label_text
from priorloop.errors import PriorloopError
from priorloop.settings.arguments import prepare, quote
from priorloop.settings.compose import hydra_session, resolve
from priorloop.settings.model import Settings
from priorloop.settings.reading import source_of
from priorloop.settings.values import OPTION_KEYS, validate

Folder = str | os.PathLike[str] | None
_COMMAND_LINE_ONLY = ("data", "scenario", "experiment", "init")
OWN_MODULE = {"model.name": "own"}


def resolve_keywords(
    keywords: dict[str, Any], inherited: dict[str, Any] | None, config_dir: Folder, embeddable: bool = False
) -> Settings:
    """`lambda_` stands for `lambda`. `config_dir` adds a folder of methods, as --config-dir does."""
    overrides = tuple(prepare(f"{key.removesuffix('_')}={_spell(key, value)}") for key, value in keywords.items())
    if config_dir is None:
        return _resolve(overrides, json.dumps(inherited), embeddable)
    if not (folder := Path(config_dir).expanduser().resolve()).is_dir():
        raise PriorloopError(f"config_dir={config_dir}: there is no such folder.")
    # Its files may be edited between calls, so nothing is cached.
    searched = f"hydra.searchpath=[{quote(f'file://{folder}')}]"
    return _resolve.__wrapped__((*overrides, searched), json.dumps(inherited), embeddable)


def resolve_for_arrays(
    keywords: dict[str, Any], inherited: dict[str, Any] | None, config_dir: Folder = None, embeddable: bool = False
) -> tuple[Settings, Options]:
    """The settings of a task that is given in memory, and how to read it.

    `embeddable` examples call for a pretrained model, and so for another default method.
    """
    if unusable := [key for key in keywords if key.partition(".")[0] in _COMMAND_LINE_ONLY]:
        raise PriorloopError(f"{unusable[0]} is for the command line. Here the arrays are the task.")
    others = {key: by_text(value) for key, value in keywords.items() if key not in OPTION_KEYS}
    settings = resolve_keywords({"data": "files", "data.train": "x", **others}, inherited, config_dir, embeddable)
    options, source = options_among(keywords), source_of(settings)
    return settings, replace(options, encoder=source["encoder"], allow=[*options.allow, *source["allow"]])


def options_among(keywords: dict[str, Any]) -> Options:
    return options_of({key: value for key, value in keywords.items() if key in (*OPTION_KEYS, "encoder")})


def options_of(keywords: dict[str, Any]) -> Options:
    for key in keywords.keys() - {*OPTION_KEYS, "encoder"}:
        raise PriorloopError(f"there is no option {key}. There are: {', '.join(OPTION_KEYS)}, encoder.")
    given: dict[str, Any] = {
        key: list(value) if isinstance(value, tuple) else by_text(value) for key, value in keywords.items()
    }
    if isinstance(given.get("rename"), dict):
        given["rename"] = {new: label_text(old) for new, old in given["rename"].items()}
    encoder = EncoderOptions(str(given.pop("encoder", "auto")))
    return Options(**validate({"data": given})["data"] if given else {}, encoder=encoder)


def by_text(value: Any) -> Any:
    """A mapping's labels as text."""
    return {label_text(label): each for label, each in value.items()} if isinstance(value, dict) else value


def resolve_for_own_loop(keywords: dict[str, Any], config_dir: Folder) -> Settings:
    """The user's loop brings the passes, the loss and the optimiser, which leaves priorloop only the prior."""
    settings = resolve_keywords(OWN_MODULE | keywords, None, config_dir)
    recipe, method = settings.recipe, f"method={keywords['method']}"
    obstacles = {
        "it trains through samples of the weights": recipe["network"]["kind"] == "gaussian",
        "it takes its own step on each minibatch": recipe["recursion"] == "minibatch",
        "it changes the loss": recipe["loss"]["_target_"] != "priorloop.methods.Likelihood",
        "decay=auto needs to know the task's steps": settings.config.get("decay") == "auto",
        "it needs the old data": recipe["schedule"].get("cumulative"),
    }
    for reason in filter(obstacles.get, obstacles):
        raise PriorloopError(f"{method} cannot run in your own loop, since {reason}. Use priorloop.train(model=...).")
    for key in {key.removesuffix("_") for key in keywords} - {
        "method",
        "seed",
        "absorbed_examples",
        *settings.prior_keys,
    }:
        raise PriorloopError(f"{key} would change nothing here, since your own loop decides it. Remove it.")
    return replace(settings, recipe=recipe | {"update": {"_target_": "priorloop.methods.Update", "lr": 0}})


@functools.lru_cache(32)
def _resolve(overrides: tuple[str, ...], inherited: str, embeddable: bool) -> Settings:
    """Hydra takes far longer than a small update does."""
    with hydra_session():
        return resolve(overrides, json.loads(inherited), embeddable=embeddable)


def _spell(key: str, value: Any) -> str:
    try:
        return (
            str(value)
            if isinstance(value, str | os.PathLike)
            else json.dumps(value, ensure_ascii=False, default=lambda array: array.tolist())
        )
    except (AttributeError, TypeError):
        wanted = "a name, or an instance of nn.Module" if key == "model" else "a number, a name or a list"
        raise PriorloopError(f"{key}: the value should be {wanted}, and not a {type(value).__name__}.") from None
