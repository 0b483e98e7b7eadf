PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
DEMO := build/demo

.PHONY: test lint pytest test-install demo

# A step of its own, since test-install needs nothing else and can start beside the rest.
$(VENV)/has-torch: constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) torch
	touch $@

$(VENV)/installed: pyproject.toml $(VENV)/has-torch
	$(INSTALL) --editable ".[dev]"
	touch $@

test: lint pytest

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Reordered by their numbers of tests, the slowest files would come last, and leave a core idle.
pytest: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-install: $(VENV)/has-torch
	PYTHON=$(PYTHON) TORCH_FROM=$(abspath $(VENV)) scripts/check_install.sh

demo: $(VENV)/installed
	$(BIN)/tenor predict examples/spoken.mp3
	$(BIN)/tenor predict examples/posts.csv --report $(DEMO)/scores.html --force
	$(BIN)/tenor adapt examples/posts.csv --out $(DEMO)/adapted.tenor --report $(DEMO)/adaptation.html --force
	$(BIN)/tenor evaluate examples/posts.csv
	$(BIN)/tenor evaluate examples/posts.csv --model $(DEMO)/adapted.tenor
	@echo "Open $(DEMO)/scores.html and $(DEMO)/adaptation.html."
