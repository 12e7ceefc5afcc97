PYTHON ?= python3
BIN := .venv/bin
# As pip does for a wheel. Where Python may not write bytecode, each command would compile anew.
COMPILE := $(BIN)/python -m compileall -q meshpost envelope mesh scheduler node

.PHONY: fuzz ordeal demo quick test lint soak bench wheel clean

demo: .venv/.product
	$(BIN)/meshpost demo

quick: .venv/.quick
	$(BIN)/pytest -n auto --dist worksteal -m 'not slow' --ignore tests/system \
		--ignore-glob 'tests/node/test_model_*'

test: .venv/.checks
	$(COMPILE)
	$(BIN)/pytest -n 4 --dist worksteal

lint: .venv/.checks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/.checks
	$(BIN)/python -m tests.simulation --seeds $(or $(SEEDS),2000)

bench: .venv/.checks
	$(COMPILE)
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
	@echo "Installing meshpost into .venv. The first time, this can take a minute or two."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/.quick: .venv/.product
	@echo "Installing pytest and its plug-ins into .venv."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[quick]'
	touch $@

.venv/.checks: .venv/.product
	@echo "Installing the linters, Claude Code and Codex into .venv. This can take several minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test,lint]'
	touch $@
