PYTHON ?= python3
BIN := .venv/bin
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))

.PHONY: run test lint

run: .venv/.installed
	$(BIN)/python src/train.py

test: .venv/.installed-dev
	$(BIN)/pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Remake a .venv whose Python is missing or unsupported.
ifneq ($(shell $(BIN)/python -c '$(SUPPORTED)' 2>/dev/null && echo yes),yes)
.PHONY: $(BIN)/python .venv/.installed .venv/.installed-dev
endif

$(BIN)/python:
	@$(PYTHON) -c '$(SUPPORTED)' || { echo "priorloop needs Python 3.11 to 3.13. Try: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@ .venv/.installed
