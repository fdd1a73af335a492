PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench bundle check-python

run: .venv/installed
	$(BIN)/clash-audit serve

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

bundle: .venv/installed
	$(BIN)/clash-audit fetch
	$(BIN)/python -m clash_core.reference.importer

# An existing .venv keeps the interpreter that made it, so that one is checked too.
check-python:
	@python=$$(test -x $(BIN)/python && echo $(BIN)/python || echo $(PYTHON)); \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 15))' || { \
	  echo "CLASHarness Audit needs Python 3.15 or later, and $$python is $$($$python --version 2>&1)." >&2; \
	  echo "Delete .venv if it exists, then run: make PYTHON=python3.15 $(MAKECMDGOALS)" >&2; \
	  exit 1; }

$(BIN)/python: | check-python
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
