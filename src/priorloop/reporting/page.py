"""summary.csv, report.html and the table in the terminal."""

import base64
import logging
from collections.abc import Sequence
from pathlib import Path

import jinja2

from priorloop.atomic import write
from priorloop.errors import PriorloopError
from priorloop.reporting import charts
from priorloop.reporting.plotting import house_style, png
from priorloop.reporting.summary import Summary
from priorloop.reporting.terminal import table
from priorloop.storage.tables import as_text, csv_bytes

log = logging.getLogger(__name__)


def write_report(runs: Sequence[Path], folder: Path, failures: Sequence[str] = ()) -> Summary:
    for name, signature in {"summary.csv": b"average_accuracy_mean", "report.html": b"priorloop report"}.items():
        if (folder / name).exists() and signature not in (folder / name).read_bytes():
            raise PriorloopError(f"{folder / name} is not a priorloop report. Use `priorloop report --output DIR`.")
    summary = Summary(runs)
    header, rows = summary.rows()
    cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in [header, *rows])
    write(folder / "summary.csv", csv_bytes(cells))
    with house_style():
        figures = {
            "effects": charts.effects(summary),
            "curves": charts.curves(summary),
            "trade_off": charts.trade_off(summary),
        }
        images = {name: base64.b64encode(png(figure, dpi=150)).decode() for name, figure in figures.items() if figure}
    templates = jinja2.Environment(loader=jinja2.PackageLoader("priorloop.reporting", "."), autoescape=True)
    first = summary.settings[0].keys
    page = templates.get_template("report.html").render(
        summary=summary,
        runs=sum(len(each.runs) for each in summary.settings),
        images=images,
        failures=failures,
        most_curves=charts.MOST_CURVES,
        shared={
            key: value for key, value in first.items() if all(each.keys.get(key) == value for each in summary.settings)
        },
    )
    write(folder / "report.html", page.encode(errors="replace"))
    log.info(f"\n{table(*summary.readable_rows())}\n\n{summary.verdict()}\nThe report is {folder / 'report.html'}")
    return summary
