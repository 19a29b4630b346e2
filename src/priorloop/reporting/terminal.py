"""Tables for the terminal."""

from collections.abc import Sequence

from priorloop.storage.results import Results


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def results_table(results: Results) -> str:
    if scores := results.get("prequential"):
        names = {"accuracy": "The model", "repeat_last_label": "Repeat the last label", "majority": "Majority"}
        lines = table(["Test, then train", "Accuracy"], [[name, f"{scores[key]:.2%}"] for key, name in names.items()])
        measures = f"NLL {scores['nll']:.3f}, ECE {results['average_ece']:.2%}"
        return f"{lines}\n{measures}, over {scores['rows']:,} rows in {results['train_seconds']:.1f} s."
    matrix = results["accuracy"]
    rows = [
        [str(task + 1), f"{matrix[task][task]:.2%}", f"{matrix[-1][task]:.2%}", f"{nll:.3f}", f"{ece:.2%}"]
        for task, (nll, ece) in enumerate(zip(results["nll"], results["ece"], strict=True))
    ]
    rows.append(
        [
            "Mean",
            "",
            f"{results['average_accuracy']:.2%}",
            f"{results['average_nll']:.3f}",
            f"{results['average_ece']:.2%}",
        ]
    )
    shares = ["validation_accuracy", *["average_incremental_accuracy"] * (len(matrix) > 1)]
    shares += ["forgetting", "backward_transfer", "forward_transfer"]
    notes = [f"{key.replace('_', ' ')} {results[key]:.2%}" for key in shares if results.get(key) is not None]
    footer = ", ".join([f"Trained for {results['train_seconds']:.1f} s", *notes])
    return f"{table(['Task', 'When learnt', 'At the end', 'NLL', 'ECE'], rows)}\n{footer}."
