"""Which of a first table's columns are features, and of what kind."""

from collections.abc import Collection, Sequence
from typing import Any

from priorloop.data.encoders.cells import Column
from priorloop.data.encoders.source import Source
from priorloop.data.readers import Chunk, Options
from priorloop.data.readers.columns import check_names, column_key
from priorloop.errors import PriorloopError, some_of


def choose_columns(
    chunk: Chunk, sources: Sequence[Source], texts: Collection[str], options: Options, whole: bool
) -> tuple[list[Column], dict[str, str]]:
    """The features, and the other columns with the reason. Only a `whole` file can prove a column to be ids."""
    check_names(chunk, "kinds", options.kinds, [source.name for source in sources])
    given: dict[str, Any] = {column_key(name): kind for name, kind in options.kinds.items()}
    given |= dict.fromkeys(map(column_key, texts), "text")
    kinds = {source.name: given.get(column_key(source.name)) or source.kind() for source in sources}
    judged = (source for source in sources if column_key(source.name) not in given)
    reasons = {source.name: reason for source in judged if (reason := source.why_no_feature(kinds[source.name]))}
    _refuse_file_names(chunk, sources, reasons)
    on_trial = set() if whole else {name for name in reasons if kinds[name] == "categories"}
    left_out = {name: reason for name, reason in reasons.items() if name not in on_trial}
    if len(left_out) == len(kinds):
        if "numbers" not in kinds.values():
            raise PriorloopError(
                f"{chunk.source}: there is no feature, only ids or free text ({some_of(left_out)}). "
                "Text needs an encoder, and data.kinds can name its column."
            )
        left_out = {}
    columns = [Column(name, kind, on_trial=name in on_trial) for name, kind in kinds.items() if name not in left_out]
    return columns, left_out


def _refuse_file_names(chunk: Chunk, sources: Sequence[Source], no_features: Collection[str]) -> None:
    file_names = {source.name for source in sources if source.names_pictures()}
    if file_names and all(source.name in no_features or source.name in file_names for source in sources):
        raise PriorloopError(
            f"{chunk.source}: a table's file names are not opened. Give a folder with a subfolder for each class, "
            "or in Python a list of the paths."
        )
