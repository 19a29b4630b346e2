"""A short training result for every method, so that no change of speed or design alters what is learnt unnoticed.

After a change that is meant to alter it, `python tests/test_pinned.py` writes the figures again.
"""

import json
from pathlib import Path

import pytest
from support import METHODS, fit

PINNED = Path(__file__).with_name("pinned.json")
JOB = ["data.first=2000", "tasks=2", "batch_size=100", "seed=5"]
SHORTER = {"conjugate": ["hidden=200"], "recursion": ["steps=3"], "kron_online": []}


def outcome(method):
    checkpoint = fit(f"method={method}", *JOB, *SHORTER.get(method, ["epochs=3"]))
    return {"accuracy": checkpoint.record.accuracy[-1], "nll": checkpoint.record.scores["nll"]}


@pytest.mark.parametrize("method", METHODS)
def test_a_short_run_ends_where_it_is_pinned(method):
    found, pinned = outcome(method), json.loads(PINNED.read_text())[method]
    # Processors round differently, which can move a few test images.
    assert found["accuracy"] == pytest.approx(pinned["accuracy"], abs=1e-3)
    assert found["nll"] == pytest.approx(pinned["nll"], rel=1e-3)


if __name__ == "__main__":
    lines = [f' "{method}": {json.dumps(outcome(method))}' for method in METHODS]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
