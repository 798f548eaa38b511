# PYTHON is the interpreter that the environment is made from, and VENV is where it goes.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
INSTALL ?= $(BIN)/python -m pip install --quiet

# One test process per core is faster than one process that uses every core.
PYTEST := TF_NUM_INTRAOP_THREADS=1 TF_NUM_INTEROP_THREADS=1 OMP_NUM_THREADS=1 \
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile

.PHONY: setup demo test test-medium test-slow test-install lint api quick suite benchmark

setup: $(READY)

# From Python 3.12 on, tf-agents' own pins cannot be met; before that the last line does nothing.
$(READY): setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable ".[arviz,dask,dev,gymnasium,parquet,video]"
	$(INSTALL) --no-deps tf-agents==0.19.0
	touch $@

demo: $(READY)
	$(BIN)/tfp-dprl run dp-dqn deep_sea/5 --reference-env --until-solved

test: $(READY)
	$(PYTEST)

test-medium: $(READY)
	$(PYTEST) -m "medium and not slow"

# In two parts, since TensorFlow never frees what it has compiled.
test-slow: $(READY)
	$(PYTEST) -m slow --dist worksteal tests/agents
	$(PYTEST) -m slow --dist worksteal --ignore tests/agents

test-install: $(READY)
	$(PYTEST) -m install --dist load

api: $(READY)
	$(BIN)/python docs/make_api.py

# SUITE takes more options: make quick SUITE="--label mine --against 0.2.0"
quick: $(READY)
	$(BIN)/python -m benchmarks.suite --set-name quick $(SUITE)

suite: $(READY)-benchmarks
	$(BIN)/python -m benchmarks.suite $(or $(SUITE),--set-name seas families classic deep)

# Apart from the rest, since Box2D has no wheel for some platforms.
$(READY)-benchmarks: $(READY)
	$(INSTALL) --editable ".[benchmarks]"
	touch $@

benchmark: $(READY)-benchmarks .venv-peers/.ready
	$(BIN)/python -m benchmarks.costs.speed

.venv-peers/.ready: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
