PYTHON ?= python$(shell cat .python-version)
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
	@command -v $(PYTHON) >/dev/null || { echo "Rejoinder needs $(PYTHON). Install it, or name it: make PYTHON=PATH"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/serve.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/all.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[train,ray,bench,dev]'
	touch $@ .venv/serve.stamp
