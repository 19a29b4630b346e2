"""Preparing what the user typed for Hydra's parser."""

import os
import re

from hydra.core.override_parser.types import Quote, QuotedString

GROUPS = ("method", "scenario", "data", "model", "logger", "experiment")
PATH_KEYS = ("init", "encoder", "data.root", "data.train", "data.test", "data.label", "data.ignore", "class_order")
MAPPING_KEYS = ("data.rename", "data.kinds", "class_weight")
FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def prepare(argument: str, sweeping: bool = False) -> str:
    """Quote paths, whose spaces and letters Hydra's grammar lacks, and let any key compose.

    With `++`, Hydra accepts a key that the method does not define. `resolve` then says what is wrong
    with it, or, in a sweep, drops it from the jobs that do not use it.
    """
    if argument.startswith(("-", "~")) or "=" not in argument:
        return argument
    key, value = key_of(argument), argument.partition("=")[2]
    if key in FOLDER_KEYS:
        return f"{key}={quote(os.path.expanduser(value))}"  # noqa: PTH111 (Path would tidy the rest)
    if key in GROUPS:
        return key + "=" + re.sub(r"(?i)\b(null|true|false|\d+)\b", r"'\1'", value)  # a choice is always a name
    if key.startswith("hydra") or "/" in key or "@" in key:
        return argument
    if key in MAPPING_KEYS and value.startswith("{"):  # Hydra's own mappings cannot have any label as a key
        value = quote(value)
    if key in PATH_KEYS:
        value = _quote_each(value, sweeping)
    return f"++{key}={value}"


def _quote_each(value: str, sweeping: bool) -> str:
    """Commas separate the entries of a list, and a sweep's choices. Elsewhere they belong to the path."""
    if not (sweeping or (value.startswith("[") and value.endswith("]"))):
        return quote(value)
    return re.sub(r"""\s*('[^']*'|"[^"]*"|[^\[\],]+)""", lambda entry: quote(entry[1].strip()), value)


def quote(text: str) -> str:
    if text == "null" or re.fullmatch(r"""'.*'|".*\"""", text):
        return text
    return QuotedString(text, Quote.single).with_quotes()
