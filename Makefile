PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCHMARKS := machine sampling any_model exact closed_form tolerance training memory \
  plain_nets plain_measures peer_measures interfaces estimators
EXPERIMENTS := $(basename $(notdir $(shell grep -l harness.main experiments/*.py)))

.PHONY: demo test lint experiments benchmarks

demo: $(VENV)/.core
	$(BIN)/jaxdrop compare

test: $(VENV)/.test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

experiments: $(VENV)/.experiments
	set -e; for name in $(EXPERIMENTS); do \
	  $(BIN)/python experiments/$$name.py --quick --out out/$$name; done

benchmarks: $(VENV)/.benchmark
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py; done

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable . $(PINS)
	touch $@

$(VENV)/.%: $(VENV)/.core
	$(BIN)/pip install --quiet --editable ".[$*]" $(PINS)
	touch $@
