PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test lint schema bench

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[tf,xprof,remote,dask,dev]'
	touch $@

demo: setup
	$(BIN)/tfscope demo

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: setup
	$(BIN)/python -c 'from tfscope.render.as_json import schema; print(schema())' > docs/report.schema.json

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)
