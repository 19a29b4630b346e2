"""`priorloop predict`"""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from priorloop.errors import PriorloopError

log = logging.getLogger(__name__)

USAGE = "priorloop predict checkpoint=FILE input=FILE output=FILE.csv [task=N] [model=FILE.yaml] [model.KEY=VALUE...]"
PATH_KEYS = ("checkpoint", "input", "output")


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        usage=USAGE,
        description="Predict a table, an array, an image or a folder of images. task= picks a split_task model's head. "
        "model= or model._target_= names your own module, which a checkpoint never does.",
    )
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    values = {key: value for key, _, value in (each.partition("=") for each in parser.parse_args(arguments).settings)}
    of_model = {key: values.pop(key) for key in list(values) if key.partition(".")[0] == "model"}
    for key in values.keys() - {*PATH_KEYS, "task"}:
        raise PriorloopError(f"there is no key {key}. Use: {USAGE}")
    for key in PATH_KEYS:
        if not values.get(key):
            raise PriorloopError(f"{key}= is missing. Use: {USAGE}")
    if not values.get("task", "1").isdecimal():
        raise PriorloopError(f"task={values['task']}: the value should be a whole number.")
    checkpoint, source, output = (Path(values[key].strip("'\"")).expanduser() for key in PATH_KEYS)
    if output.suffix.lower() != ".csv":
        raise PriorloopError(f"output={output}: predictions are a CSV file, so end the name in .csv.")
    if output.exists() and output.stat().st_size and not _holds_predictions(output):
        raise PriorloopError(f"output={output} exists and does not hold predictions. Choose another name.")
    if output.resolve() == source.resolve():
        raise PriorloopError(f"output={output} is the input. Choose another name.")

    from priorloop.prediction import Predictor
    from priorloop.storage.checkpoint import load_finished

    stored, module = load_finished(checkpoint), None
    if of_model:
        from priorloop.experiment.build import own_module
        from priorloop.settings.combinations import check_same_arguments

        check_same_arguments(config := _model_config(of_model), stored.config.get("model", {}))
        module = own_module(config, stored.schema, stored.config["seed"])
    predictor = Predictor(stored, int(values["task"]) if "task" in values else None, module)
    log.info(f"Wrote {predictor.write_csv(source, output):,} predictions to {output}")


def _model_config(typed: dict[str, str]) -> Any:
    from omegaconf import OmegaConf

    from_file: Any = OmegaConf.load(Path(typed["model"]).expanduser()) if "model" in typed else {}
    keys = [f"{key.removeprefix('model.')}={value}" for key, value in typed.items() if key != "model"]
    return OmegaConf.to_container(OmegaConf.merge(from_file, OmegaConf.from_dotlist(keys)), resolve=True)


def _holds_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(100).startswith(b"prediction,confidence,")
