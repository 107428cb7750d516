# Each target sets up what it needs in .venv, once. Without make, run tasks.py.
PYTHON ?= python3
BIN := .venv/bin

# The path reaches the shell as a variable, so spaces, quotes and dollar signs in it are safe.
override MODEL := $(value MODEL)
export MODEL

LAVAPIPE := .lavapipe/share/vulkan/icd.d/lvp_icd.$(shell uname -m).json

.PHONY: demo extras lavapipe test properties lint
.NOTPARALLEL:

demo:
	@$(PYTHON) tasks.py demo $${MODEL:+-- "$$MODEL"}

# PyTorch, transformers, JAX, Ray and XGBoost are large. Without them, the tests that need them are skipped.
extras test properties:
	$(PYTHON) tasks.py $@

# Debian 12's own lavapipe ends long loops early, so Tilewright refuses it. The tests run on this one.
lavapipe: $(LAVAPIPE)

lint: extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(LAVAPIPE):
	micromamba create --yes --quiet --prefix "$$PWD/.lavapipe" --channel conda-forge 'mesa-lavapipe>=26'
