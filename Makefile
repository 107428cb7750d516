# Each target sets up what it needs in .venv, once.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# The path reaches the shell as a variable, so spaces, quotes and dollar signs in it are safe.
override MODEL := $(value MODEL)
export MODEL

.PHONY: demo extras test lint
.NOTPARALLEL:

demo: .venv/has-package
	@$(BIN)/python examples/demo.py $${MODEL:+-- "$$MODEL"}

# PyTorch, JAX, Ray and XGBoost are large. Without them, the tests that need them are skipped.
extras: .venv/has-extras

test: .venv/has-test
	$(BIN)/python -m pytest -n auto

lint: .venv/has-lint .venv/has-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tilewright needs Python 3.11 or later: run make with PYTHON=path")'
	$(PYTHON) -m venv .venv

.venv/has-package: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

# The tests build a wheel without the network, so they need the build back end.
.venv/has-test: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[test]' 'setuptools>=77'
	@touch $@ .venv/has-package

.venv/has-extras: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[ray,stablehlo,torch,tune]' 'torch==2.13.0'
	@touch $@ .venv/has-package

.venv/has-lint: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[lint]'
	@touch $@ .venv/has-package
