PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# Modules are compiled when first imported, which is quicker than compiling all of TensorFlow, and then kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-slow test-all lint generated examples replays schema bench

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e '.[tf,xprof,remote,dask,dev]'
	@# Apart, since TensorFlow imports JAX where it finds it, which would slow every test job.
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt --upgrade --no-deps --target .venv/jax/site-packages jax jaxlib
	touch $@

demo: setup
	$(BIN)/tfscope demo

test: setup
	$(BIN)/pytest -n 2 --dist loadfile -m 'not measured and not slow'
	$(BIN)/pytest -m 'measured and not slow'

# PyTorch is large, and only slow tests use it. It is kept apart for the same reason as JAX.
.venv/torch/.ready: $(READY)
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt --upgrade --target .venv/torch/site-packages torch
	touch $@

# Releases of Keras whose loops report their steps differently from the newest.
OLDER_KERAS := $(foreach release,3.4.1 3.8.0 3.10.0,.venv/keras-$(release)/.ready)
.venv/keras-%/.ready: $(READY)
	$(BIN)/python -m pip install --quiet --no-compile --upgrade --no-deps --target $(@D)/site-packages keras==$*
	touch $@

test-slow: setup .venv/torch/.ready $(OLDER_KERAS)
	$(BIN)/pytest -n 2 --dist loadfile -m 'slow and not measured'
	$(BIN)/pytest -m 'slow and measured'

test-all: test test-slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generated: schema
	$(BIN)/python -m docs.rule_pages

examples: setup
	$(BIN)/python -m tests.rules.examples $(RULES)

schema: setup
	$(BIN)/python -c 'from tfscope.render.as_json import schema; print(schema())' > docs/report.schema.json

# One of the known-cause jobs needs tqdm, which nothing else does.
replays: setup
	$(BIN)/python -m pip install --quiet --no-compile --upgrade --target .venv/replays/site-packages tqdm
	$(BIN)/python -m tests.replays.record $(JOBS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)
