"""summary.csv, report.html with its figures, and the table in the terminal."""

import base64
import logging
from collections.abc import Sequence
from pathlib import Path

import jinja2

from priorloop.atomic import write
from priorloop.errors import PriorloopError
from priorloop.reporting import charts
from priorloop.reporting.plotting import house_style, is_ours, pdf, png
from priorloop.reporting.summary import Summary
from priorloop.reporting.terminal import table
from priorloop.storage.tables import as_text, csv_bytes

log = logging.getLogger(__name__)

FIGURES = "report_figures"
CHARTS = {chart.__name__: chart for chart in (charts.tasks, charts.effects, charts.curves, charts.trade_off)}


def write_report(runs: Sequence[Path], folder: Path, failures: Sequence[str] = ()) -> Summary:
    for name, signature in {"summary.csv": b"average_accuracy_mean", "report.html": b"priorloop report"}.items():
        if (folder / name).exists() and signature not in (folder / name).read_bytes():
            raise PriorloopError(f"{folder / name} is not a priorloop report. Use `priorloop report --output DIR`.")
    figures = [
        path for name in CHARTS for kind in ("pdf", "png") if (path := folder / FIGURES / f"{name}.{kind}").exists()
    ]
    for path in (path for path in figures if not is_ours(path)):
        raise PriorloopError(f"{path} is not a priorloop figure. Use `priorloop report --output DIR`.")
    summary = Summary(runs)
    header, rows = summary.rows()
    cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in [header, *rows])
    write(folder / "summary.csv", csv_bytes(cells))
    images = {}
    with house_style(font_size=8):
        for name, chart in CHARTS.items():
            if figure := chart(summary):
                write(folder / FIGURES / f"{name}.pdf", pdf(figure))
                write(folder / FIGURES / f"{name}.png", image := png(figure, dpi=300))
                images[name] = base64.b64encode(image).decode()
    for stale in (path for path in figures if path.stem not in images):
        stale.unlink()
    templates = jinja2.Environment(loader=jinja2.PackageLoader("priorloop.reporting", "."), autoescape=True)
    first = summary.settings[0].keys
    page = templates.get_template("report.html").render(
        summary=summary,
        runs=sum(len(each.runs) for each in summary.settings),
        images=images,
        figures=FIGURES,
        failures=failures,
        most_curves=charts.MOST_CURVES,
        shared={
            key: value for key, value in first.items() if all(each.keys.get(key) == value for each in summary.settings)
        },
    )
    write(folder / "report.html", page.encode(errors="replace"))
    log.info(f"\n{table(*summary.readable_rows())}\n\n{summary.verdict()}\nThe report is {folder / 'report.html'}")
    return summary
