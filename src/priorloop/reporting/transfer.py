"""What the accuracy matrix says about a whole run."""

from collections.abc import Sequence
from statistics import fmean

from priorloop.storage.results import accuracy_so_far


def transfer_metrics(initial: Sequence[float], accuracy: Sequence[Sequence[float]]) -> dict[str, float | None]:
    """`accuracy[i][j]` is on task j after task i, and `initial` is before any. One task has no transfer.

    Incremental accuracy follows Rebuffi et al. (2017), forgetting Chaudhry et al. (2018), and
    the transfers Lopez-Paz and Ranzato (2017).
    """
    final, earlier = accuracy[-1], range(len(accuracy) - 1)
    terms = {
        "forgetting": [max(row[j] for row in accuracy[j:-1]) - final[j] for j in earlier],
        "backward_transfer": [final[j] - accuracy[j][j] for j in earlier],
        "forward_transfer": [accuracy[j][j + 1] - initial[j + 1] for j in earlier],
    }
    overall = {
        "average_accuracy": fmean(final),
        "average_incremental_accuracy": fmean(accuracy_so_far(accuracy)),
        "plasticity": fmean(row[i] for i, row in enumerate(accuracy)),
    }
    return overall | {name: fmean(each) if each else None for name, each in terms.items()}
