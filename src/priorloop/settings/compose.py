"""Composing overrides into settings, and refusing those that would silently do nothing."""

import contextlib
import difflib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from priorloop.errors import PriorloopError
from priorloop.settings.arguments import GROUPS, key_of
from priorloop.settings.combinations import check_combinations, check_origin
from priorloop.settings.model import COSMETIC_KEYS, Settings, identity
from priorloop.settings.values import KNOWN_KEYS, TRAINER_KEYS, validate

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package, and a checkout has it at the top.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
# conjugate has no use for evaluations, so that key is in use only where the recipe mentions it.
ALWAYS_USED = {*GROUPS, *COSMETIC_KEYS, "seed", "init", *(f"trainer.{key}" for key in TRAINER_KEYS)} - {"evaluations"}
INHERITED_PARTS = ("network", "prior", "update", "loss", "rehearsal", "learner", "recursion", "stream")
MLP_KEYS = ("hidden", "activation", "dropout", "init_scale", "init_sd")
BUILT_IN_MODULES = ("cnn", "alexnet")
OPEN_KEYS = ("hydra.", "trainer.callbacks.", "trainer.logger.")
"""Whatever is typed under these is for another library to check."""
REHEARSAL_KEYS = {"components", "rank"}
SIZE_RULES = {"epochs": "min_steps", "batch_size": "min_batches"}


@contextlib.contextmanager
def hydra_session() -> Iterator[None]:
    """Let `resolve` run outside the command line, and leave a caller's own Hydra as it was."""
    previous = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
            yield
    except (HydraException, OmegaConfBaseException) as error:
        raise explain(error) from None
    finally:
        GlobalHydra.instance().hydra = previous


def resolve(
    overrides: Sequence[str], inherited: dict[str, Any] | None = None, composed: DictConfig | None = None
) -> Settings:
    """One job's settings.

    `inherited` is the config of a model to go on from, in place of `init=`. `composed` is Hydra's
    composition of the overrides, where it has made one already.
    """
    settings, used = _settle(overrides, inherited, composed)
    _refuse_unused(overrides, settings, used)
    return settings


def resolve_sweep(grid: Sequence[Sequence[str]]) -> dict[tuple[str, ...], Settings]:
    """Each distinct job's settings, under the overrides that it uses. A typed key must serve some job."""
    settled = [_settle(overrides) for overrides in grid]
    used_anywhere = set().union(*(used for _, used in settled))
    jobs: dict[str, tuple[tuple[str, ...], Settings]] = {}
    for overrides, (settings, used) in zip(grid, settled, strict=True):
        _refuse_unused(overrides, settings, used_anywhere)
        kept = tuple(override for override in overrides if key_of(override) in used)
        jobs.setdefault(json.dumps(identity(settings.config), sort_keys=True), (kept, settings))
    return dict(jobs.values())


def explain(error: Exception) -> PriorloopError:
    """One of Hydra's errors, without its search paths and internals."""
    if isinstance(error, MissingConfigException) and error.options:
        choice = str(error.missing_cfg_file).replace("/", "=", 1)
        return PriorloopError(f"{choice}: there is no such choice. Pick one of: {', '.join(error.options)}.")
    if override := getattr(error, "override", None):
        return PriorloopError(f"{override.lstrip('+')}: this cannot be read. Write KEY=VALUE, or KEY=[A,B] for a list.")
    if ambiguous := re.match(r"Ambiguous value for argument '\+*(.*)'", str(error)):
        return PriorloopError(f"{ambiguous[1]}: add -m to sweep over these values, or write a list as [A,B].")
    return PriorloopError(str(error).strip().splitlines()[0])


def _settle(
    overrides: Sequence[str], inherited: dict[str, Any] | None = None, composed: DictConfig | None = None
) -> tuple[Settings, set[str]]:
    """The settings, and the keys that they use."""
    typed = set(map(key_of, overrides))
    config = hydra.compose("config", list(overrides)) if composed is None else composed
    if init := validate({"init": config.init})["init"]:
        from priorloop.storage.checkpoint import load_finished  # needs torch

        inherited = load_finished(Path(init)).config
    if inherited and (choices := _inherited_choices(inherited, typed)):
        config = hydra.compose("config", [*overrides, *choices])
    elif not inherited and "method" not in typed and _is_pretrained(config):
        config = hydra.compose("config", [*overrides, "method=conjugate"])
    own = "_target_" in config.model or config.model.get("name") == "own"
    raw = _recipe_for_module(config, own) if own or config.model.get("name") != "mlp" else _unresolved(config.recipe)
    used = (
        _mentioned(raw)
        | ALWAYS_USED
        | {key for key in typed if key.startswith((*OPEN_KEYS, *(["model."] if own else [])))}
    )
    # A default may look up a typed key, as lr does the activation, so typed keys are checked first.
    validate(_values(config, used & typed))
    if inherited:
        # A schedule suits the kind of data that it was chosen for.
        streamed = {scenario == "prequential" for scenario in (inherited["scenario"], config.scenario)}
        alike = inherited["data"]["name"] == config.data.name and len(streamed) == 1
        parts = [*INHERITED_PARTS, *(["schedule"] if alike else [])]
        for key in (_mentioned([raw[part] for part in parts]) | {"seed"}) & inherited.keys() - typed:
            config[key] = inherited[key]
    for key, rule in SIZE_RULES.items():
        if key in typed and rule not in typed:
            config[rule] = 0
    if config.drift and "rehearsal" not in typed:  # it would hold on to the old mix of classes
        config.rehearsal = False
    if not config.rehearsal:
        used -= REHEARSAL_KEYS
        raw["rehearsal"] |= dict.fromkeys(REHEARSAL_KEYS, 0)
    if "encoder" in config:
        config.encoder = _encoder(config)
    values = validate(_values(config, used))
    if own:
        replaced = (
            config.model.get("name") in BUILT_IN_MODULES
        )  # a preset's model, whose arguments are not for this one
        arguments = {
            key: value for key, value in _resolved(config.model).items() if not replaced or f"model.{key}" in typed
        }
        values["model"] = arguments | {"name": "own"}
    recipe: Any = OmegaConf.to_container(OmegaConf.create({**values, "recipe": raw}).recipe, resolve=True)
    check_combinations(values, recipe, typed)
    if inherited:
        check_origin(values, recipe, typed, inherited)
    return Settings(values, recipe, frozenset(_mentioned(raw["prior"]))), used


def _inherited_choices(inherited: dict[str, Any], typed: set[str]) -> list[str]:
    """A built-in module is inherited by its name. The user's own never is, or a checkpoint could run code."""
    choices, model = [] if "method" in typed else [f"method={inherited['method']}"], inherited.get("model", {})
    if model.get("name") in BUILT_IN_MODULES and "model" not in typed:
        choices.append(f"model={model['name']}")
    if model.get("name") == "cnn" and "model.dropout" not in typed:
        choices.append(f"++model.dropout={float(model['dropout'])}")
    return choices


def _encoder(config: DictConfig) -> Any:
    """Modules, and whatever else needs an image's layout, get the pixels."""
    module = "_target_" in config.model or config.model.get("name") != "mlp"
    layout = config.flip or config.crop or config.scenario == "rotated" or config.get("features") == "patches"
    return "none" if config.encoder == "auto" and (module or layout) else config.encoder


def _is_pretrained(config: DictConfig) -> bool:
    if config.data.name != "files" or "_target_" in config.model or config.model.get("name") != "mlp":
        return False
    from priorloop.settings.reading import starts_with_pretrained  # --help does without the readers

    values = validate({"data": _resolved(config.data), "encoder": _encoder(config)})
    return bool(values["data"]["train"]) and starts_with_pretrained(values["data"], values["encoder"])


def _recipe_for_module(config: DictConfig, own: bool) -> Any:
    """A module takes the place of the MLP's keys, and gets the rates that suit ReLU."""
    if not own and config.model.get("name") not in BUILT_IN_MODULES:
        raise PriorloopError("model: a file of your own needs a _target_, which names an nn.Module or its factory.")
    config.activation, config.recipe.family = "relu", "module"
    raw = _unresolved(config.recipe)
    raw["network"] = {key: value for key, value in raw["network"].items() if key not in MLP_KEYS}
    raw["style"]["grows"] = False
    raw["stream"] |= {"pass_rows": "${batch_size}", "absorbed_examples": "${absorbed_examples}"}
    return raw | ({"model": {"name": "own"}} if own else {})


def _unresolved(node: DictConfig) -> Any:
    return OmegaConf.to_container(node)


def _resolved(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node


def _mentioned(recipe: object) -> set[str]:
    return set(re.findall(r"\$\{([\w.]+)\}", json.dumps(recipe)))


def _values(config: DictConfig, keys: set[str]) -> dict[str, Any]:
    plain = {key: _resolved(config[key]) for key in config if key in keys or key in ("data", "trainer")}
    if "_target_" in plain.get("model", {}) or plain.get("model", {}).get("name") == "mlp":
        del plain["model"]  # the user's own arguments are not ours to check
    plain["data"] = {key: value for key, value in plain["data"].items() if key == "name" or f"data.{key}" in keys}
    return dict(plain)


def _refuse_unused(overrides: Sequence[str], settings: Settings, used: set[str]) -> None:
    for key in map(key_of, overrides):
        if key not in used:
            raise PriorloopError(_why_unused(key, settings, used))


def _why_unused(key: str, settings: Settings, used: set[str]) -> str:
    config = settings.config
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
