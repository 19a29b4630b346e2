"""Imports run one way, and no code branches on a method's name."""

import ast
import subprocess
import sys

import pytest
from support import METHODS, ROOT

PACKAGE = ROOT / "src" / "priorloop"
BASE = {"__version__", "errors", "batch", "randomness", "machine", "devices", "algebra", "atomic"}
LEARNING = {"models", "posteriors", "methods", "training"}
MAY_IMPORT = {
    "models": set(),
    "posteriors": {"models"},
    "methods": {"models", "posteriors"},
    "data": set(),
    "storage": {"data", "models", "posteriors"},
    "settings": {"storage", "data"},
    "reporting": {"data", "storage", "settings"},
    "training": {*LEARNING, "data", "storage", "settings", "reporting"},
    "experiment": {*LEARNING, "data", "storage", "settings", "reporting"},
    "sweep": {"experiment", "data", "storage", "settings", "reporting", "process"},
}
FRAMEWORKS = {
    "lightning": {"training", "experiment"},
    "hydra": {"settings", "experiment", "sweep"},
    "wandb": {"reporting"},
}


def nodes(package):
    paths = list((PACKAGE / package).rglob("*.py"))
    assert paths
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def imports(package):
    for node in nodes(package):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    for first, *rest in imports(package):
        if first == "priorloop":
            assert rest[0] in {package, *BASE, *MAY_IMPORT[package]}
        assert package in FRAMEWORKS.get(first, {package})


def test_training_from_python_does_without_lightning():
    code = "import priorloop, sys; priorloop.train([[0], [1]], [0, 1]).update([[2]], [2]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torch" in loaded
    assert not {"lightning", "transformers", "wandb", "matplotlib"}.intersection(loaded)


def test_no_code_compares_with_a_methods_name():
    comparisons = [node for node in nodes(".") if isinstance(node, ast.Compare | ast.MatchValue)]
    compared = {leaf.value for node in comparisons for leaf in ast.walk(node) if isinstance(leaf, ast.Constant)}
    assert compared & set(METHODS) <= {"recursion"}  # also the name of a key


def test_the_docs_show_the_example_method_as_it_is():
    page = (ROOT / "docs" / "architecture.md").read_text()
    for name in ("mas.py", "method/mas.yaml"):
        assert (ROOT / "examples" / "new_method" / name).read_text() in page


def test_the_benchmarks_import_only_what_exists():
    scripts = [path.stem for path in (ROOT / "benchmarks").glob("*.py") if "peer" not in path.stem]
    subprocess.run([sys.executable, "-c", f"import {', '.join(scripts)}"], cwd=ROOT / "benchmarks", check=True)
