"""Scores of test-then-train, in memory that does not grow with the stream."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorloop.reporting.metrics import CALIBRATION_BINS

MOST_WINDOWS = 200
SUMS = ("rows", "accuracy", "repeat_last_label", "majority", "memory", "known", "nll")


@dataclass
class Tally:
    """Sums over windows of the stream. When they grow too many, neighbours merge."""

    windows: list[list[float]] = field(default_factory=list)
    window_rows: int = 1
    overconfidence: list[float] = field(default_factory=lambda: [0.0] * CALIBRATION_BINS)
    """By bin of confidence, Σ (confidence − right)."""
    last_label: str | None = None

    @property
    def rows(self) -> int:
        return int(sum(window[0] for window in self.windows))

    def add(
        self, probabilities: NDArray[np.float64], labels: NDArray[np.int64], baselines: list[int], memory: float
    ) -> None:
        """`labels` are −1 for a class that has yet to be met. `baselines` are the classes that they predict."""
        known, confidence = labels >= 0, probabilities.max(1)
        right = probabilities.argmax(1) == labels
        surprise = -np.log(probabilities[known, labels[known]].clip(1e-300)).sum()
        hits = [np.count_nonzero(labels[known] == each) for each in baselines]
        sums: list[Any] = [
            len(labels),
            np.count_nonzero(right),
            *hits,
            memory * len(labels),
            np.count_nonzero(known),
            surprise,
        ]
        for level, gap in zip(confidence.tolist(), (confidence - right).tolist(), strict=True):
            self.overconfidence[min(int(level * CALIBRATION_BINS), CALIBRATION_BINS - 1)] += gap
        if not self.windows or self.windows[-1][0] >= self.window_rows:
            if len(self.windows) == MOST_WINDOWS:
                self.windows = np.reshape(self.windows, (-1, 2, len(SUMS))).sum(1).tolist()
                self.window_rows = int(self.windows[0][0])
            self.windows.append([0.0] * len(SUMS))
        self.windows[-1] = [total + float(each) for total, each in zip(self.windows[-1], sums, strict=True)]

    def history(self) -> list[dict[str, float]]:
        ends = np.cumsum([window[0] for window in self.windows], dtype=int).tolist()
        rows = [{"step": end, "task": 1, **_means(window)} for end, window in zip(ends, self.windows, strict=True)]
        return [{"accuracy_1" if key == "accuracy" else key: value for key, value in row.items()} for row in rows]

    def scores(self) -> dict[str, Any]:
        means = _means(np.sum(self.windows, 0).tolist())
        del means["memory"]
        ece = float(np.abs(self.overconfidence).sum() / self.rows)
        return {"nll": [means["nll"]], "ece": [ece], "prequential": {"rows": self.rows, **means}}


def _means(window: list[float]) -> dict[str, float]:
    rows, *shares, known, surprise = window
    return {name: total / rows for name, total in zip(SUMS[1:], shares, strict=False)} | {
        "nll": surprise / max(known, 1)
    }
