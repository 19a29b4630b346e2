"""Composing overrides into settings."""

import contextlib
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
from priorloop.settings.usage import MLP_KEYS, REHEARSAL_KEYS, refuse_unused
from priorloop.settings.values import TRAINER_KEYS, validate

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package, and a checkout has it at the top.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
# conjugate has no use for evaluations, so that key is in use only where the recipe mentions it.
ALWAYS_USED = {*GROUPS, *COSMETIC_KEYS, "seed", "init", *(f"trainer.{key}" for key in TRAINER_KEYS)} - {"evaluations"}
INHERITED_PARTS = ("network", "prior", "update", "loss", "rehearsal", "learner", "recursion", "stream")
WITHOUT_REHEARSAL = ("permuted", "rotated")
BUILT_IN_MODULES = ("cnn", "alexnet")
OPEN_KEYS = ("hydra.", "trainer.callbacks.", "trainer.logger.")
"""Whatever is typed under these is for another library to check."""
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
    overrides: Sequence[str],
    inherited: dict[str, Any] | None = None,
    composed: DictConfig | None = None,
    embeddable: bool | None = None,
) -> Settings:
    """One job's settings.

    `inherited` is the config of a model to go on from, in place of `init=`. `composed` is Hydra's composition of
    the overrides, where it has made one already. `embeddable` says whether examples that are given in memory
    call for a pretrained model.
    """
    settings, used = _settle(overrides, *_compose(overrides, inherited, composed, embeddable))
    refuse_unused(overrides, settings.config, used)
    return settings


def resolve_sweep(grid: Sequence[Sequence[str]]) -> dict[tuple[str, ...], Settings]:
    """Each distinct job's settings, under the overrides that it uses. A typed key must serve some job."""
    settled = [_settle(overrides, *_compose(overrides)) for overrides in grid]
    used_anywhere = set().union(*(used for _, used in settled))
    jobs: dict[str, tuple[tuple[str, ...], Settings]] = {}
    for overrides, (settings, used) in zip(grid, settled, strict=True):
        refuse_unused(overrides, settings.config, used_anywhere)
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


def _compose(
    overrides: Sequence[str],
    inherited: dict[str, Any] | None = None,
    config: DictConfig | None = None,
    embeddable: bool | None = None,
) -> tuple[DictConfig, dict[str, Any] | None]:
    """The job's config, and that of the model that it goes on from.

    Hydra composes once, unless the config itself names a checkpoint or a file that then chooses the method.
    """
    typed = set(map(key_of, overrides))
    if not inherited:
        config = hydra.compose("config", list(overrides)) if config is None else config
        if not (init := validate({"init": config.init})["init"]):
            if "method" not in typed and _reads_through_pretrained(config, embeddable):
                config = hydra.compose("config", [*overrides, "method=conjugate"])
            return config, None
        from priorloop.storage.checkpoint import load_config  # needs torch

        inherited = load_config(Path(init))
    if (choices := _inherited_choices(inherited, typed)) or config is None:
        config = hydra.compose("config", [*overrides, *choices])
    return config, inherited


def _settle(
    overrides: Sequence[str], config: DictConfig, inherited: dict[str, Any] | None
) -> tuple[Settings, set[str]]:
    """The settings, and the keys that they use."""
    typed, own = set(map(key_of, overrides)), _is_own_module(config)
    raw = _recipe_for_module(config) if _is_module(config) else _unresolved(config.recipe)
    open_keys = (*OPEN_KEYS, "model.") if own else OPEN_KEYS
    used = _mentioned(raw) | ALWAYS_USED | {key for key in typed if key.startswith(open_keys)}
    # A default may look up a typed key, as lr does the activation, so typed keys are checked first.
    validate(_values(config, used & typed))
    if inherited:
        _inherit(config, raw, inherited, typed)
    _follow_other_keys(config, typed)
    if not config.rehearsal:
        used -= REHEARSAL_KEYS
        raw["rehearsal"] |= dict.fromkeys(REHEARSAL_KEYS, 0)
    values = validate(_values(config, used)) | ({"model": _own_arguments(config, typed)} if own else {})
    recipe = _resolved(OmegaConf.create({**values, "recipe": raw}).recipe)
    check_combinations(values, recipe, typed)
    if inherited:
        check_origin(values, recipe, typed, inherited)
    return Settings(values, recipe, frozenset(_mentioned(raw["prior"]))), used


def _inherit(config: DictConfig, recipe: dict[str, Any], inherited: dict[str, Any], typed: set[str]) -> None:
    """A schedule passes on only to the kind of data that it was chosen for, and a scenario's own choice does not."""
    streamed = {scenario == "prequential" for scenario in (inherited["scenario"], config.scenario)}
    alike = inherited["data"]["name"] == config.data.name and len(streamed) == 1
    parts = [*INHERITED_PARTS, *(["schedule"] if alike else [])]
    scenarios_own = {"rehearsal"} if inherited["scenario"] in WITHOUT_REHEARSAL else set()
    for key in (_mentioned([recipe[part] for part in parts]) | {"seed"}) & inherited.keys() - typed - scenarios_own:
        config[key] = inherited[key]


def _follow_other_keys(config: DictConfig, typed: set[str]) -> None:
    for key, rule in SIZE_RULES.items():
        if key in typed and rule not in typed:
            config[rule] = 0
    if config.drift and "rehearsal" not in typed:  # it would hold on to the old mix of classes
        config.rehearsal = False
    if "encoder" in config:
        config.encoder = _encoder(config)


def _own_arguments(config: DictConfig, typed: set[str]) -> dict[str, Any]:
    """Where the user's module replaces a preset's, the preset's arguments are not for it."""
    replaced, arguments = config.model.get("name") in BUILT_IN_MODULES, _resolved(config.model)
    return {key: each for key, each in arguments.items() if not replaced or f"model.{key}" in typed} | {"name": "own"}


def _inherited_choices(inherited: dict[str, Any], typed: set[str]) -> list[str]:
    """A built-in module is inherited by its name. The user's own never is, or a checkpoint could run code."""
    choices, model = [] if "method" in typed else [f"method={inherited['method']}"], inherited.get("model", {})
    if model.get("name") in BUILT_IN_MODULES and "model" not in typed:
        choices.append(f"model={model['name']}")
    if model.get("name") == "cnn" and "model.dropout" not in typed:
        choices.append(f"++model.dropout={float(model['dropout'])}")
    return choices


def _is_own_module(config: DictConfig) -> bool:
    return "_target_" in config.model or config.model.get("name") == "own"


def _is_module(config: DictConfig) -> bool:
    return _is_own_module(config) or config.model.get("name") != "mlp"


def _encoder(config: DictConfig) -> Any:
    """Left to "auto", there is none for a module, or for whatever else relies on an image's layout."""
    layout = config.flip or config.crop or config.scenario == "rotated" or config.get("features") == "patches"
    return "none" if config.encoder == "auto" and (layout or _is_module(config)) else config.encoder


def _reads_through_pretrained(config: DictConfig, embeddable: bool | None) -> bool:
    if config.data.name != "files" or _is_module(config) or _encoder(config) == "none":
        return False
    if embeddable is not None:
        return embeddable
    from priorloop.settings.reading import starts_with_pretrained  # --help does without the readers

    values = validate({"data": _resolved(config.data), "encoder": config.encoder})
    return bool(values["data"]["train"]) and starts_with_pretrained(values["data"], values["encoder"])


def _recipe_for_module(config: DictConfig) -> Any:
    """A module takes the place of the MLP's keys, and gets the rates that suit ReLU."""
    if not (own := _is_own_module(config)) and config.model.get("name") not in BUILT_IN_MODULES:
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
