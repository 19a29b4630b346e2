"""The arguments that `predict` and `evaluate` share. They are checked before torch is imported."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from priorloop.errors import PriorloopError, some_of
from priorloop.settings.values import OPTION_KEYS, validate

if TYPE_CHECKING:
    from priorloop.data.readers import Chunk
    from priorloop.prediction import Predictions, Predictor

log = logging.getLogger(__name__)

MORE = "[class_weight=...] [data.KEY=VALUE...] [task=N] [encoder=FOLDER] [model=FILE.yaml] [model.KEY=VALUE...]"
HELP = (
    f"The data keys are train's: {', '.join(OPTION_KEYS)}. task= picks a split_task model's head. "
    "encoder= says where the model's pretrained encoder now lies. "
    "model= or model._target_= names your own module, which a checkpoint never does."
)


class Application:
    """A checkpoint, to be applied to a file."""

    def __init__(self, arguments: Sequence[str], usage: str, description: str, required: Sequence[str]) -> None:
        parser = argparse.ArgumentParser(usage=f"{usage} {MORE}", description=f"{description} {HELP}")
        parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
        pairs = (each.partition("=") for each in parser.parse_args(arguments).settings)
        values = {key: value.strip("'\"") for key, _, value in pairs}
        self._of_model = {key: values.pop(key) for key in list(values) if key.partition(".")[0] == "model"}
        data = {key: _plain(key, values.pop(f"data.{key}")) for key in OPTION_KEYS if f"data.{key}" in values}
        for key in values.keys() - {"checkpoint", "input", "output", "task", "class_weight", "encoder"}:
            raise PriorloopError(f"there is no key {key}. Use: {usage} {MORE}")
        for key in required:
            if not values.get(key):
                raise PriorloopError(f"{key}= is missing. Use: {usage} {MORE}")
        if not values.get("task", "1").isdecimal():
            raise PriorloopError(f"task={values['task']}: the value should be a whole number.")
        self._task = int(values["task"]) if "task" in values else None
        self._checked = validate({"data": data, "class_weight": values.get("class_weight")})
        self._encoder = values.get("encoder") or "auto"
        self.checkpoint, self.input = (Path(values[key]).expanduser() for key in ("checkpoint", "input"))
        self.output = Path(values["output"]).expanduser() if values.get("output") else None

    def load(self) -> "Predictor":
        from priorloop.data.readers import Options
        from priorloop.data.readers.chunk import EncoderOptions
        from priorloop.prediction import Predictor
        from priorloop.storage.checkpoint import load_finished

        stored, module = load_finished(self.checkpoint), None
        self.options = Options(**self._checked["data"], encoder=EncoderOptions(self._encoder, progress=True))
        if self._of_model:
            from priorloop.experiment.build import own_module
            from priorloop.settings.combinations import check_same_arguments

            check_same_arguments(config := _model_config(self._of_model), stored.config.get("model", {}))
            module = own_module(config, stored.schema, stored.config["seed"])
        return Predictor(stored, self._task, stored.build_network(module))

    def run(self, predictor: "Predictor", labelled: bool) -> Iterator[tuple["Chunk", "Predictions"]]:
        from priorloop.data.readers import read_file

        options = self.options
        for chunk in read_file(self.input, predictor.schema.under(options).request(labelled, options)):
            yield chunk, predictor(chunk, options, self._checked["class_weight"])
            options = self.options.allowing("moved")  # a sorted file's short last piece may be all outliers
        if chunk.files and chunk.passed_over:
            log.info(f"Left out, as they are no images: {some_of(chunk.passed_over, 20)}.")


def _plain(key: str, text: str) -> Any:
    """A value as Hydra would give it to `train`."""
    if text.startswith("[") and text.endswith("]"):
        return [entry.strip().strip("'\"") for entry in text[1:-1].split(",") if entry]
    return {"true": True, "false": False}.get(text.lower(), text) if key in ("day_first", "exact_labels") else text


def _model_config(typed: dict[str, str]) -> Any:
    from omegaconf import OmegaConf

    from_file: Any = OmegaConf.load(Path(typed["model"]).expanduser()) if "model" in typed else {}
    keys = [f"{key.removeprefix('model.')}={value}" for key, value in typed.items() if key != "model"]
    return OmegaConf.to_container(OmegaConf.merge(from_file, OmegaConf.from_dotlist(keys)), resolve=True)
