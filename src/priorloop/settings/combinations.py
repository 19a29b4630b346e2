"""Refusing keys that are each valid, but make no sense together."""

from typing import Any

from priorloop.errors import PriorloopError

FIXED_BY_INIT = (
    "method",
    "hidden",
    "activation",
    "features",
    "bandwidth",
    "sigma0",
    "init_sd",
    "init_scale",
    "drift",
    "quadratic",
)
TEST_KEYS = {"data.test", "data.holdout", "data.validation"}
FIXED_OUTPUTS = ("split_task", "split_domain")


def check_combinations(values: dict[str, Any], recipe: dict[str, Any], typed: set[str]) -> None:
    method = f"method={values['method']}"
    refused = recipe.get("refuses", {})
    for key, reason in ({"replay_total": refused.get("replay")} | refused).items():
        if reason and values.get(key):
            raise PriorloopError(f"{key} cannot be used with {method}: {reason}.")
    if values["replay"] and values["replay_total"]:
        raise PriorloopError("replay is for each task, and replay_total for all together. Set one of them to 0.")
    if "model" not in values and values["trainer"].get("precision") == "bf16-mixed":
        raise PriorloopError("trainer.precision=bf16-mixed is for modules. The MLP always trains in 32 bits.")
    if "model" in values and values["cuda_graph"]:
        raise PriorloopError(
            "cuda_graph=true is for the MLP. A module's step reseeds its dropout, which a graph cannot."
        )
    for key, most in recipe.get("at_most", {}).items():
        if values[key] > most:
            raise PriorloopError(f"{key}={values[key]:g}: {method} needs a value from 0 to {most}.")
    if values.get("decay") == "auto" and not recipe.get("chooses_decay"):
        raise PriorloopError(f"decay=auto: {method} needs a number.")
    if values.get("rehearsal") and values["cuda_graph"] and recipe["recursion"] == "minibatch":
        raise PriorloopError("cuda_graph=true needs rehearsal=false here, since draws come and go with the minibatch.")
    for key, needed in {"hidden": "a width", "prior_precision": "a number"}.items():
        if values.get(key) == "auto" and not recipe.get("closed_form"):
            raise PriorloopError(f"{key}=auto: {method} needs {needed}.")
    if values.get("drift") and ("model" in values or values["cuda_graph"]):
        raise PriorloopError("drift=true trains several memories as one stack, so it takes no module or CUDA graph.")
    if recipe.get("prequential") and (values["data"]["name"] != "files" or typed & TEST_KEYS):
        raise PriorloopError(
            "scenario=prequential tests on every row of data.train. Give data=files, and no test rows."
        )
    train, test = values["data"].get("train"), values["data"].get("test", [])
    if train == []:
        raise PriorloopError("data=files needs data.train=FILE, or data.train=[A,B] for a task per file.")
    if train and len(test) not in (0, 1, len(train)):
        raise PriorloopError(f"data.test needs one file, or one for each of data.train's {len(train)}.")
    if test and "data.holdout" in typed:
        raise PriorloopError("data.holdout would change nothing, since data.test is given. Remove one.")


def check_same_arguments(model: dict[str, Any], trained: dict[str, Any]) -> None:
    """Other arguments could make another function of the same weights. Only the classes may grow."""
    for key in (model.keys() | trained.keys()) - {"name", "_target_", "classes"} if "_target_" in trained else ():
        if model.get(key) != trained.get(key):
            raise PriorloopError(f"model.{key}={model.get(key)}: the checkpoint has model.{key}={trained.get(key)}.")


def check_origin(values: dict[str, Any], recipe: dict[str, Any], typed: set[str], origin: dict[str, Any]) -> None:
    """`origin` is the config of the model to go on from."""
    ours, theirs = (config.get("model", {"name": "mlp"})["name"] for config in (values, origin))
    if ours != theirs:
        remedy = "Name it again, with model= or model._target_=." if theirs == "own" else "Drop the key."
        theirs = "a module of your own" if theirs == "own" else theirs
        raise PriorloopError(f"model={ours}: the model to go on from is {theirs}. {remedy}")
    check_same_arguments(values.get("model", {}), origin.get("model", {}))
    for key in FIXED_BY_INIT:
        if (values.get(key) or None) != (origin.get(key) or None):
            raise PriorloopError(
                f"{key}={values.get(key)}: the model to go on from has {key}={origin.get(key, False)}. Drop the key."
            )
    if reason := recipe.get("refuses", {}).get("init"):
        raise PriorloopError(f"a model of method={values['method']} cannot be updated: {reason}.")
    for scenario in {values["scenario"], origin["scenario"]}.intersection(FIXED_OUTPUTS):
        raise PriorloopError(
            f"init cannot lead to or from scenario={scenario}, whose outputs are tied to its own tasks."
        )
    if "data.standardize" in typed:
        raise PriorloopError("data.standardize would change nothing, since init supplies the scaling. Remove it.")
