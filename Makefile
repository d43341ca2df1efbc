PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo quick test lint bench

install: .venv/installed

demo: .venv/installed
	@$(BIN)/python demo/run.py

quick: .venv/installed-dev
	$(BIN)/python -m pytest --quick -q $(ARGS)

test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m compileall -q ci_evals
	$(BIN)/python -m bench $(ARGS)

.venv/installed: ci_evals/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "ci-evals needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.txt -e .
	@touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements-dev.txt
	@touch $@
