PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint

run: $(VENV)/core.stamp
	$(BIN)/python train.py

test: $(VENV)/dev.stamp
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core.stamp: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --only-binary :all: --editable .
	touch $@

$(VENV)/dev.stamp: setup.cfg pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --only-binary :all: --editable ".[dev]"
	touch $@ $(VENV)/core.stamp
