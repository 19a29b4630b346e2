"""`priorloop evaluate`"""

import logging
from collections.abc import Sequence
from pathlib import Path

from priorloop.atomic import write
from priorloop.commands.applying import Application
from priorloop.errors import PriorloopError, some_of
from priorloop.reporting.terminal import table

log = logging.getLogger(__name__)

USAGE = "priorloop evaluate checkpoint=FILE input=FILE [output=FILE.png]"


def main(arguments: Sequence[str]) -> None:
    description = "Score a labelled file. The confusion figure goes to output=, or else to INPUT-confusion.png here."
    application = Application(arguments, USAGE, description, required=("checkpoint", "input"))
    output = application.output or Path(f"{application.input.absolute().name.partition('.')[0]}-confusion.png")
    if output.suffix.lower() != ".png":
        raise PriorloopError(f"output={output}: the figure is a PNG file, so end the name in .png.")

    from priorloop.evaluation import OTHER, Scorer
    from priorloop.reporting.figures import draw_confusion
    from priorloop.reporting.plotting import is_ours

    if output.exists() and not is_ours(output):
        raise PriorloopError(f"{output} exists, and priorloop did not draw it. Name another with output=.")
    scorer = Scorer((predictor := application.load()).names, application.options)
    for chunk, predictions in application.run(predictor, labelled=True):
        scorer.add(chunk, predictions)
    scores = scorer.result(predictor.names)
    names = [*predictor.names, *[OTHER] * bool(scorer.unknown)]
    counts = scores.confusion[: len(names)]
    rows = [
        [str(number + 1), some_of([name]), f"{row.sum():,}", f"{scores.recall.get(name, 0):.2%}" if row.any() else ""]
        for number, (name, row) in enumerate(zip(names, counts, strict=True))
    ]
    log.info(
        f"Accuracy {scores.accuracy:.2%}, NLL {scores.nll:.3f}, ECE {scores.ece:.2%}, on {counts.sum():,} examples."
    )
    log.info(table(["#", "Class", "Examples", "Recall"], rows))
    if scorer.unknown:
        log.info(f"Labels that the model has not learnt count as errors: {some_of(scorer.unknown)}.")
    write(output, draw_confusion(counts, names))
    log.info(f"The confusion matrix is in {output}")
