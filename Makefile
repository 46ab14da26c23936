# Each target sets up what it needs in a virtual environment. To use another one: make VENV=path target
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint bench bench-long bench-once bench-html

demo: $(VENV)/.with-demo
	$(BIN)/python bench/demo.py

test: $(VENV)/.with-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# To choose benchmarks: make bench ASV="--bench values.Headline"
bench: $(VENV)/.with-bench
	cd bench && $(BIN)/asv machine --yes
	cd bench && $(BIN)/asv run --python=same --show-stderr --set-commit-hash $$(git rev-parse HEAD) $(ASV)

bench-long:
	SPARSESHIFT_BENCH_LONG=1 $(MAKE) bench

bench-once: $(VENV)/.with-bench
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal bench/test_benchmarks.py

bench-html: $(VENV)/.with-bench
	cd bench && $(BIN)/asv publish

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
