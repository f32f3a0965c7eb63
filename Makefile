PYTHON ?= python3
VENV ?= .venv
# Set TEST_EXTRAS=test to leave out PyTorch and the tests that need it.
TEST_EXTRAS ?= test test-torch
BIN := $(VENV)/bin
BENCHMARKS := machine sampling adapted fewer_passes other_models errors exact closed_form training \
  memory peer_measures acquisition interfaces estimators large_tables
EXPERIMENTS := $(basename $(notdir $(shell grep -l harness.main experiments/*.py)))

PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow lint notebooks run-notebooks docs experiments benchmarks

demo: $(VENV)/.core
	$(BIN)/jaxdrop compare

test: $(TEST_EXTRAS:%=$(VENV)/.%)
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(TEST_EXTRAS:%=$(VENV)/.%)
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

notebooks: $(VENV)/.jupyter
	$(BIN)/jupyter lab notebooks

run-notebooks: $(VENV)/.notebooks
	ls notebooks/*.ipynb | xargs -P 2 -n 1 $(BIN)/python notebooks/run.py $(ARGS)

docs: $(VENV)/.notebooks
	$(BIN)/python docs/api.py
	$(BIN)/python docs/figure.py
	$(MAKE) run-notebooks ARGS=--save

experiments: $(VENV)/.experiments
	printf '%s\n' $(EXPERIMENTS) | xargs -P 2 -I {} $(BIN)/python experiments/{}.py --quick --out out/{}

benchmarks: $(VENV)/.benchmark
	set -e; for name in $(BENCHMARKS); do PYTHONPATH=experiments $(BIN)/python benchmarks/$$name.py; done

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable . $(PINS)
	touch $@

$(VENV)/.%: $(VENV)/.core
	$(BIN)/pip install --quiet --editable ".[$*]" $(PINS)
	touch $@
