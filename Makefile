# Each target makes .venv first, if it is missing or out of date.
PYTHON ?= python3
SCALE ?= full
SEED ?= 0
BIN := .venv/bin
SOURCES := $(shell find rlbayes -name '*.py')

export TQDM_DISABLE = 1
# Workers fill the cores already, and the matrices are small.
export OPENBLAS_NUM_THREADS = 1

.PHONY: book test test-slow test-site lint clean

book: .venv/ready
	$(BIN)/python -m booktools.build --scale $(SCALE) --seed $(SEED)

test: .venv/ready
	$(BIN)/pytest -q -n 2 --dist worksteal

test-slow: .venv/ready
	$(BIN)/pytest -q -m slow

test-site: .venv/ready
	$(BIN)/pytest -q -n 2 -m site tests/book

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf _build

.venv/installed: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.txt -e .
	touch $@

# Numba's cache does not notice when a function that it inlined from another file has changed.
.venv/ready: .venv/installed $(SOURCES)
	find rlbayes -name '*.nb[ci]' -delete
	touch $@
