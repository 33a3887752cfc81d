PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-clients test-all lint bench gpu

demo: $(VENV)/.examples
	$(BIN)/python examples/fractal.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto -rfEs
	@echo "Tests that need PyTorch, JAX, Dask, CUTLASS or tvm-ffi are run by \`make test-all\`, which installs 6 GB."

# In an environment of their own, so that the first stays light.
test-clients:
	$(MAKE) VENV=$(VENV)/clients $(VENV)/clients/.clients
	$(VENV)/clients/bin/python -m pytest -q -n auto -rfEs tests/clients

test-all: test test-clients

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.benchmarks
	$(BIN)/python benchmarks/race.py --rounds 1

gpu: $(VENV)/.gpu
	$(BIN)/python benchmarks/gpu.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra that has been installed.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
