"""`priorloop inspect`"""

import argparse
import logging
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from priorloop.errors import some_of
from priorloop.reporting.terminal import table

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "priorloop inspect", description="Show what a checkpoint has learnt, and from what."
    )
    parser.add_argument("checkpoint", metavar="FILE")
    path = Path(parser.parse_args(arguments).checkpoint.removeprefix("checkpoint=")).expanduser()

    from priorloop.data.encoders import TableEncoder
    from priorloop.data.intake import describe_columns
    from priorloop.settings.model import identity
    from priorloop.storage.checkpoint import load

    stored = load(path)
    schema, history = stored.schema, stored.schema.history
    settings = {key: value for key, value in identity(stored.config).items() if not key.startswith(("data", "init"))}
    lines = [
        f"{path}: method={settings.pop('method')}, {path.stat().st_size / 1e6:.2f} MB"
        + ("" if stored.finished else ". Its run has not finished"),
        "Settings: " + " ".join(f"{key}={value}" for key, value in settings.items() if value is not None),
        "",
    ]
    if isinstance(encoder := schema.encoder, TableEncoder):
        lines.append(f"Features: {len(encoder.columns):,} columns, as {schema.width:,} inputs. Label: {schema.label!r}")
        lines += describe_columns(encoder, most=200)
        lines += [f"Left out: {some_of([name])} ({reason})." for name, reason in encoder.left_out.items()]
    else:
        lines.append("Features: pictures" if schema.embedding else f"Features: examples of shape {schema.shape}")
    if embedding := schema.embedding:
        lines.append(f"Encoder: {embedding.name}, at revision {embedding.revision[:12]}")
    classes = zip_longest(schema.classes, history.counts[: len(schema.classes)] if history.updates else ())
    rows = [[some_of([name]), "unknown" if count is None else f"{count:,}"] for name, count in classes]
    lines += ["", table(["Class", "Examples"], rows), ""]
    updates = [[update.date, some_of([update.source], longest=60), f"{update.rows:,}"] for update in history.updates]
    lines.append(table(["Learnt on", "From", "Examples"], updates) if updates else "It has no record of its updates.")
    log.info("\n".join(lines))
