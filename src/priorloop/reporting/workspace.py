"""A W&B workspace with the same panels as report.html."""

from collections.abc import Sequence
from typing import Any

import wandb_workspaces.reports.v2 as panels
from wandb_workspaces import workspaces


def build_workspace(entity: str, project: str, tasks: int, keys: Sequence[str]) -> Any:
    accuracy = panels.SummaryMetric("average_accuracy")
    sections: dict[str, list[Any]] = {
        "Summary": [
            panels.WeavePanelSummaryTable(table_name="summary"),
            panels.BarPlot(title="Final accuracy", metrics=["average_accuracy", "validation_accuracy"]),
        ],
        "Each key's effect": [panels.ScatterPlot(title=key, x=panels.Config(key), y=accuracy) for key in keys],
        "Accuracy curves": [
            panels.LinePlot(title=f"Task {task}", x="Step", y=[f"accuracy_{task}"]) for task in range(1, tasks + 1)
        ],
        "Stability against plasticity": [
            panels.ScatterPlot(x=panels.SummaryMetric("plasticity"), y=panels.SummaryMetric("backward_transfer"))
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="priorloop",
        sections=[workspaces.Section(name=name, panels=each, is_open=True) for name, each in sections.items()],
    )
