# Each target sets up what it needs in .venv, once.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile

# Most modules of the large packages are never imported. The others are compiled once, on first use.
unexport PYTHONDONTWRITEBYTECODE

# The path reaches the shell as a variable, so spaces, quotes and dollar signs in it are safe.
override MODEL := $(value MODEL)
export MODEL

# Where `make lavapipe` has installed a software Vulkan driver, the tests run on it.
LAVAPIPE := .lavapipe/share/vulkan/icd.d/lvp_icd.$(shell uname -m).json
PYTEST = $(if $(wildcard $(LAVAPIPE)),VK_ICD_FILENAMES="$$PWD/$(LAVAPIPE)") $(BIN)/python -m pytest

.PHONY: demo extras lavapipe test properties lint
.NOTPARALLEL:

demo: .venv/has-package
	@$(BIN)/python examples/demo.py $${MODEL:+-- "$$MODEL"}

# PyTorch, transformers, JAX, Ray and XGBoost are large. Without them, the tests that need them are skipped.
extras: .venv/has-extras

# Debian 12's own lavapipe ends long loops early, so Tilewright refuses it.
lavapipe: $(LAVAPIPE)

test: .venv/has-test
	$(PYTEST) -n auto --dist worksteal

properties: .venv/has-test
	TILEWRIGHT_PROPERTY_SECONDS=$${TILEWRIGHT_PROPERTY_SECONDS:-1800} $(PYTEST) -s tests/test_properties.py

lint: .venv/has-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(LAVAPIPE):
	micromamba create --yes --quiet --prefix "$$PWD/.lavapipe" --channel conda-forge 'mesa-lavapipe>=26'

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
	$(INSTALL) --editable '.[lint,ray,stablehlo,test,torch,tune]' 'setuptools>=77' 'torch==2.13.0' 'transformers>=5'
	@touch $@ .venv/has-package .venv/has-test
