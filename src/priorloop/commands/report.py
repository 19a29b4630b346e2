"""`priorloop report`"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from priorloop.storage.results import finished_runs


def _path(text: str) -> Path:
    return Path(text).expanduser()


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("priorloop report", description="Summarise every finished run under the folders.")
    parser.add_argument("folders", nargs="+", metavar="DIR", type=_path)
    parser.add_argument(
        "--output",
        type=_path,
        help="the folder for summary.csv, report.html and its figures (default: DIR, or here for several)",
    )
    options = parser.parse_args(arguments)
    runs = finished_runs(options.folders)

    from priorloop.reporting.page import write_report

    write_report(runs, options.output or (options.folders[0] if len(options.folders) == 1 else Path()))
