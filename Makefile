PYTHON ?= python3
BIN := .venv/bin

.PHONY: fuzz ordeal demo test lint soak bench wheel clean

demo: .venv/.product
	$(BIN)/meshpost demo

test: .venv/.checks
	$(BIN)/pytest -n 4 --dist worksteal

lint: .venv/.checks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/.checks
	$(BIN)/python -m tests.simulation --seeds $(or $(SEEDS),2000)

bench: .venv/.checks
	$(BIN)/python -m tests.benchmarks $(ONLY)

fuzz: .venv/.checks
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(ONLY)

ordeal: .venv/.checks
	$(BIN)/python -m tests.ordeal

wheel: .venv/.product
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

clean:
	rm -rf .venv dist

.venv/.product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.checks: .venv/.product
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test,lint]'
	touch $@
