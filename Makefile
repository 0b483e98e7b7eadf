PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/demo

.PHONY: test test-install demo

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

test: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-install:
	PYTHON=$(PYTHON) scripts/check_install.sh

demo: $(VENV)/installed
	$(BIN)/tenor predict examples/spoken.mp3
	$(BIN)/tenor predict examples/posts.csv --report $(DEMO)/scores.html --force
	$(BIN)/tenor adapt examples/posts.csv --out $(DEMO)/adapted.tenor --report $(DEMO)/adaptation.html --force
	$(BIN)/tenor evaluate examples/posts.csv
	$(BIN)/tenor evaluate examples/posts.csv --model $(DEMO)/adapted.tenor
	@echo "Open $(DEMO)/scores.html and $(DEMO)/adaptation.html."
