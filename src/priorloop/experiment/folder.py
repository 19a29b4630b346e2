"""A job and its folder, which holds one set of settings and is used by one command at a time."""

import contextlib
import inspect
import json
import pkgutil
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from filelock import FileLock, Timeout

from priorloop.atomic import PARTIAL_FILES, write
from priorloop.data.digest import digest
from priorloop.errors import PriorloopError
from priorloop.settings.model import Settings, identity
from priorloop.storage.results import CHECKPOINT_FILE, FIGURES_FOLDER, HISTORY_FILE, RESULTS_FILE

CLAIM_FILE = "settings.json"
NEW_KEYS = re.compile(r"rehearsal|components|rank|encoder|data\.")
"""Those that a folder of format 1 cannot have."""
ROOT_PATTERNS = {
    "cifar": ["cifar-*-binary.tar.gz", "*.bin", "*/*.bin", "train", "test"],
    "banking": ["*train.csv", "*test.csv"],
    "clinc": ["*data_full.json"],
}
FEATURES_FOLDER = "features"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process dies, so a killed run leaves none behind."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock", timeout=1):
            for place in (folder, folder / FIGURES_FOLDER, folder / FEATURES_FOLDER):
                for partial in place.glob(PARTIAL_FILES):
                    partial.unlink()
            yield
    except Timeout:
        raise PriorloopError(f"{folder} is in use by another command. Wait for it, or choose another folder.") from None


def input_digests(settings: Settings) -> dict[str, str]:
    """A digest of each file that a job learns from, so that changed data is never mistaken for a rerun."""
    from priorloop.data.readers.arrays import label_file  # --help and config mistakes do without NumPy and Pillow

    data = settings.config["data"]
    paths = [settings.config["init"], *data.get("train", ()), *data.get("test", ())]
    paths += [str(label_file(Path(path))) for path in paths if path and label_file(Path(path)).exists()]
    if (encoder := Path(settings.config.get("encoder", "auto")).expanduser()).joinpath("config.json").exists():
        paths.append(str(encoder))
    for pattern in ROOT_PATTERNS.get(data["name"].rstrip("0123456789"), ["*-idx?-ubyte*"]) if data.get("root") else ():
        paths += sorted(map(str, Path(data["root"]).glob(pattern)))
    return {path: digest(Path(path)) for path in dict.fromkeys(paths) if path}


def code_digests(settings: Settings) -> dict[str, str]:
    """For each part or module from outside the package, a digest of its arguments and its source."""
    digests = {}
    for part in [*settings.recipe.values(), settings.config.get("model")]:
        if isinstance(part, dict) and not (target := part.get("_target_", "priorloop.")).startswith("priorloop."):
            with contextlib.suppress(ImportError, AttributeError, TypeError, ValueError):  # building it names the fault
                files = _source_files(inspect.getmodule(pkgutil.resolve_name(target)))
                digests[target] = " ".join([*sorted(map(digest, files)), json.dumps(part, sort_keys=True)])
    return digests


def _source_files(first: ModuleType | None) -> list[Path]:
    """A module's file, and those of the user's own modules that its names lead to."""
    found = [first] if first else []
    for module in found:  # which grows
        for value in list(vars(module).values()):
            if (other := inspect.getmodule(value)) and other not in found and _is_the_users(other):
                found.append(other)
    return [Path(inspect.getfile(module)) for module in found]


def _is_the_users(module: ModuleType) -> bool:
    file, package = getattr(module, "__file__", None), module.__name__.partition(".")[0]
    return bool(file) and package not in (*sys.stdlib_module_names, "priorloop") and "-packages" not in str(file)


@dataclass(frozen=True)
class Job:
    settings: Settings
    folder: Path
    digests: dict[str, str]
    sweep: Path | None = None

    @property
    def checkpoint(self) -> Path:
        return self.folder / CHECKPOINT_FILE

    @property
    def features(self) -> Path:
        """Where a pretrained model's outputs are cached. A sweep's jobs share them."""
        return (self.sweep or self.folder) / FEATURES_FOLDER

    @property
    def finished(self) -> bool:
        return (self.folder / RESULTS_FILE).exists()

    @property
    def begun_in_format_1(self) -> bool:
        return self.checkpoint.exists() and "format" not in json.loads((self.folder / CLAIM_FILE).read_bytes())

    def check_folder(self) -> None:
        """Refuse a folder that holds another job's work, or other files with our names.

        A job that failed before it had anything to keep leaves its folder free.
        """
        remedy = "Nothing was changed. Choose another folder."
        try:
            claim = json.loads((self.folder / CLAIM_FILE).read_bytes())
            theirs, digests, claimed = identity(claim["config"]), claim["inputs"], True
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            claimed = False
        if not (claimed and (self.finished or self.checkpoint.exists())):
            for name in (
                RESULTS_FILE,
                CHECKPOINT_FILE,
                HISTORY_FILE,
                FIGURES_FOLDER,
                *(() if claimed else [CLAIM_FILE]),
            ):
                if (self.folder / name).exists():
                    raise PriorloopError(f"{self.folder} already has a {name}, which this run would write. {remedy}")
            return
        ours: dict[str, Any] = identity(self.settings.config)
        ours = {
            key: value for key, value in ours.items() if key in theirs or "format" in claim or not NEW_KEYS.match(key)
        }
        for key in ["method", *ours, *theirs]:
            if ours.get(key) != theirs.get(key):
                raise PriorloopError(
                    f"{self.folder} holds a run with {key}={theirs.get(key)}, not {ours.get(key)}. {remedy}"
                )
        for path in self.digests:
            if digests.get(path) != self.digests[path]:
                raise PriorloopError(f"{self.folder} holds a run from before {path} changed. {remedy}")
        for target, _ in claim.get("code", {}).items() - code_digests(self.settings).items():
            raise PriorloopError(f"{self.folder} holds a run from before the code of {target} changed. {remedy}")

    def claim_folder(self) -> None:
        self.check_folder()
        if not self.checkpoint.exists():
            claim = {"format": 2, "config": self.settings.config, "inputs": self.digests}
            claim["code"] = code_digests(self.settings)
            write(self.folder / CLAIM_FILE, json.dumps(claim, indent=1).encode())
