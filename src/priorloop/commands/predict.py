"""`priorloop predict`"""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from priorloop.atomic import replacing
from priorloop.commands.applying import Application
from priorloop.errors import PriorloopError
from priorloop.storage.tables import as_text, csv_bytes

if TYPE_CHECKING:
    from priorloop.prediction import Predictions

log = logging.getLogger(__name__)

USAGE = "priorloop predict checkpoint=FILE input=FILE output=FILE.csv"
COLUMNS = ["prediction", "confidence", "entropy", "epistemic"]
NOVELTY_COLUMNS = ["novelty", "none_of_these"]


def main(arguments: Sequence[str]) -> None:
    description = "Predict a table, an array, an image or a folder of images."
    application = Application(arguments, USAGE, description, required=("checkpoint", "input", "output"))
    source, output = application.input, application.output
    assert output is not None
    if output.suffix.lower() != ".csv":
        raise PriorloopError(f"output={output}: predictions are a CSV file, so end the name in .csv.")
    if output.exists() and output.stat().st_size and not _holds_only_predictions(output):
        raise PriorloopError(f"output={output} exists and does not hold predictions alone. Choose another name.")
    if output.resolve() == source.resolve():
        raise PriorloopError(f"output={output} is the input. Choose another name.")

    predictor, count = application.load(), 0
    with replacing(output) as file:  # so it appears only when it is whole
        for chunk, predictions in application.run(predictor, labelled=False):
            files = chunk.files if source.is_dir() else None
            if not count:
                header = [*COLUMNS, *NOVELTY_COLUMNS * (predictions.novelty is not None)]
                file.write(csv_bytes([[*header, *(f"p_{name}" for name in predictor.names), *["file"] * bool(files)]]))
            file.write(csv_bytes(_rows(predictor.names, predictions, files)))
            count += len(chunk)
    log.info(f"Wrote {count:,} predictions to {output}")


def _rows(names: Sequence[str], predictions: "Predictions", files: Sequence[str] | None) -> Iterator[tuple[str, ...]]:
    chosen = map(list(map(as_text, names)).__getitem__, predictions.probabilities.argmax(1).tolist())
    numbers: list[Any] = [predictions.confidence, predictions.entropy, predictions.epistemic]
    numbers += [] if predictions.novelty is None else [predictions.novelty, predictions.none_of_these]
    formatted = (map("{:.7g}".format, column.tolist()) for column in [*numbers, *predictions.probabilities.T])
    return zip(chosen, *formatted, *([map(as_text, files)] if files else []), strict=True)


def _holds_only_predictions(path: Path) -> bool:
    """Not so once the user has added a column, with a name or without."""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        if not file.readline(100).startswith(",".join(COLUMNS)):
            return False
        file.seek(0)
        header = next(rows := csv.reader(file))
        ours = all(re.match("p_|file$", name) or name in NOVELTY_COLUMNS for name in header[len(COLUMNS) :])
        return ours and all(len(row) <= len(header) for row in rows)
