"""`priorloop report`"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from priorloop.errors import PriorloopError
from priorloop.storage.results import RESULTS_FILE


def _path(text: str) -> Path:
    return Path(text).expanduser()


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("priorloop report", description="Summarise every finished run under the folders.")
    parser.add_argument("folders", nargs="+", metavar="DIR", type=_path)
    parser.add_argument(
        "--output", type=_path, help="the folder for summary.csv and report.html (default: DIR, or here for several)"
    )
    options = parser.parse_args(arguments)
    runs: dict[Path, None] = {}
    for folder in options.folders:
        if not (found := sorted(folder.rglob(RESULTS_FILE), key=lambda path: (len(str(path)), path))):
            raise PriorloopError(f"{folder}: there is no finished run ({RESULTS_FILE}) in it.")
        runs |= dict.fromkeys(path.parent.resolve() for path in found)

    from priorloop.reporting.page import write_report

    write_report(list(runs), options.output or (options.folders[0] if len(options.folders) == 1 else Path()))
