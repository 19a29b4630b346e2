"""Runs grouped by setting, with means and intervals over seeds."""

import json
import math
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from scipy.special import stdtrit

from priorloop.settings.model import UNSAID, identity
from priorloop.storage.results import METRICS, Results, load_results

PROTOCOL_KEYS = re.compile(r"scenario|tasks|class_order|angle|at_once|init|data|data\.(?!standardize).*")
"""These set the problem. Scores on different problems are not ranked together."""
LEADING_KEYS = ("method", "model", "scenario", "data", "data.train", "data.test", "data.root", "init", "activation")
"""Choices that bring defaults or data of their own."""
ABSENT = "–"
COLUMNS = {
    "validation_accuracy": "Validation %",
    "average_accuracy": "Test %",
    "state_megabytes": "State (MB)",
    "average_incremental_accuracy": "Incremental %",
    "forgetting": "Forgetting",
}


class Estimate(NamedTuple):
    mean: float
    interval: float | None
    """Half the width of the 95% interval. One value has none."""

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        count = len(values)
        interval = float(stdtrit(count - 1, 0.975)) * stdev(values) / math.sqrt(count) if count > 1 else None
        return cls(fmean(values), interval)

    def percent(self) -> str:
        return f"{100 * self.mean:.2f}" + ("" if self.interval is None else f" ± {100 * self.interval:.2f}")


@dataclass
class RunGroup:
    """Runs that differ only in their seed."""

    keys: dict[str, str]
    runs: dict[int, Results]
    folders: list[Path]

    @property
    def is_ceiling(self) -> bool:
        return any(run["ceiling"] for run in self.runs.values())

    def megabytes(self) -> str:
        state = self.estimate("state_megabytes")
        size = ABSENT if state is None else f"{state.mean:,.{0 if state.mean >= 100 else 1 if state.mean >= 1 else 2}f}"
        return f"{size} + all data" if self.is_ceiling else size

    def estimate(self, metric: str) -> Estimate | None:
        if metric == "train_seconds" and any(run.get("stack_size", 1) > 1 for run in self.runs.values()):
            # Runs that trained together share one measurement, which has no spread.
            return Estimate(fmean(run[metric] / run.get("stack_size", 1) for run in self.runs.values()), None)
        values = [run[metric] for run in self.runs.values() if run.get(metric) is not None]
        return Estimate.of(values) if values else None

    def percent(self, metric: str) -> str:
        estimate = self.estimate(metric)
        return estimate.percent() if estimate else ABSENT


class Summary:
    def __init__(self, folders: Iterable[Path]) -> None:
        settings: dict[str, RunGroup] = {}
        self.results: list[Results] = []
        """Each folder's, in order."""
        for folder in folders:
            self.results.append(results := load_results(folder))
            keys = {key: _spell(value) for key, value in identity(results["config"]).items() if key != "seed"}
            if inputs := results.get("inputs"):
                keys["data.digest"] = f"{zlib.crc32(' '.join(inputs.values()).encode()):08x}"
            setting = settings.setdefault(json.dumps(keys, sort_keys=True), RunGroup(keys, {}, []))
            # The same seed run twice is no second sample.
            if setting.runs.setdefault(results["config"]["seed"], results) is results:
                setting.folders.append(folder)
        self.settings = list(settings.values())
        # A key that says nothing alone is a value like any other beside a setting that has it on.
        for key in UNSAID.keys() & {key for each in self.settings for key in each.keys}:
            for each in self.settings:
                if key in (config := next(iter(each.runs.values()))["config"]):
                    each.keys[key] = _spell(config[key])
        self._most_seeds = max(len(each.runs) for each in self.settings)
        self.varied = self._varied_keys()
        self.ranking = self._rank()

    def _varied_keys(self) -> list[str]:
        """The keys that tell the settings apart, without those that merely follow from a leading one."""
        chosen: list[str] = []
        names = dict.fromkeys([*LEADING_KEYS, *(key for each in self.settings for key in each.keys)])
        for key in names:
            values: dict[tuple[str | None, ...], set[str | None]] = {}
            leading = [name for name in chosen if name in LEADING_KEYS]
            for each in self.settings:
                values.setdefault(tuple(map(each.keys.get, leading)), set()).add(each.keys.get(key))
            if any(len(found) > 1 for found in values.values()):
                chosen.append(key)
        return chosen

    def _rank(self) -> list[RunGroup]:
        """Best first, on validation data alone. It is empty where that cannot be done fairly. Ceilings come last."""
        problems = {
            frozenset(pair for pair in each.keys.items() if PROTOCOL_KEYS.fullmatch(pair[0])) for each in self.settings
        }
        scores = [each.estimate("validation_accuracy") for each in self.settings]
        if len(problems) > 1 or None in scores:
            return []
        # A setting that lost seeds, perhaps to divergence, must not win on its survivors.
        order = {
            id(each): (not each.is_ceiling, self._complete(each), score and score.mean)
            for each, score in zip(self.settings, scores, strict=True)
        }
        return sorted(self.settings, key=lambda each: order[id(each)], reverse=True)

    def _complete(self, setting: RunGroup) -> bool:
        return len(setting.runs) == self._most_seeds

    def name(self, setting: RunGroup) -> str:
        return " ".join(f"{key}={setting.keys[key]}" for key in self.varied or ["method"] if key in setting.keys)

    def verdict(self) -> str:
        """What won, and how sure that is."""
        if not self.ranking:
            if all(each.estimate("validation_accuracy") for each in self.settings):
                return "These settings face different tasks or data, so they are not ranked."
            return "These are test figures, so they are not ranked. Give every run data.validation=0.1 for a ranking."
        ceilings = [each for each in self.ranking if each.is_ceiling]
        if not ceilings or len(ceilings) == len(self.ranking):
            return self._winner(*self.ranking)
        ceiling = f"{self.name(ceilings[0])}, at {ceilings[0].percent('validation_accuracy')}%"
        winner = self._winner(*self.ranking[: -len(ceilings)])
        return f"{winner} The ceiling, which keeps all the data and is ranked apart, is {ceiling}."

    def _winner(self, best: RunGroup, *others: RunGroup) -> str:
        verdict = (
            f"Best on validation data: {self.name(best)}, at {best.percent('validation_accuracy')}% "
            f"({best.percent('average_accuracy')}% on test data)."
        )
        if not all(map(self._complete, others)):
            verdict += f" Settings with fewer than {self._most_seeds} finished seeds are ranked last."
        if not others or not self._complete(others[0]):
            return verdict
        shared = best.runs.keys() & others[0].runs.keys()
        if len(shared) < 2:
            return f"{verdict} Add seed=0,1,2 to learn whether its lead is more than noise."
        lead = Estimate.of(
            [best.runs[seed]["validation_accuracy"] - others[0].runs[seed]["validation_accuracy"] for seed in shared]
        )
        sureness = "more than noise" if lead.mean > (lead.interval or 0) else "within noise"
        return f"{verdict} Seed for seed, its lead over {self.name(others[0])} is {lead.percent()} points: {sureness}."

    def rows(self) -> tuple[list[str], list[list[Any]]]:
        """The header and rows of summary.csv."""
        keys = self.varied or ["method"]
        header = [*keys, "seeds", *(f"{metric}_{part}" for metric in METRICS for part in ("mean", "ci95"))]
        return header, [
            [
                *(each.keys.get(key) for key in keys),
                len(each.runs),
                *(value for metric in METRICS for value in each.estimate(metric) or (None, None)),
            ]
            for each in self.ranking or self.settings
        ]

    def readable_rows(self) -> tuple[list[str], list[list[str]]]:
        keys = self.varied or ["method"]
        columns = {key: title for key, title in COLUMNS.items() if any(each.estimate(key) for each in self.settings)}
        return [*keys, "Seeds", *columns.values()], [
            [
                *(each.keys.get(key, ABSENT) for key in keys),
                str(len(each.runs)),
                *(each.megabytes() if key == "state_megabytes" else each.percent(key) for key in columns),
            ]
            for each in self.ranking or self.settings
        ]


def _spell(value: object) -> str:
    """A value as it would be typed."""
    if isinstance(value, list):
        return _spell(value[0]) if len(value) == 1 else f"[{','.join(map(_spell, value))}]"
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
