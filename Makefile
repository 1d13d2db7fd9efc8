PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test lint setup wheel-check

# For example: make run ARGS="--port 9000"
run: .venv/serve.stamp
	$(BIN)/python -m server $(ARGS)

test: setup
	scripts/install-browser.sh
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check:
	$(PYTHON) scripts/check_install.py wheel

setup: .venv/all.stamp

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Rejoinder needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/serve.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/all.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[train,ray,bench,dev]'
	touch $@ .venv/serve.stamp
