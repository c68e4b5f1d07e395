PYTHON ?= python3
SEEDS ?= 1000
JOBS ?= 2
FAULTS ?= 200
STEPS ?= 120
MUTANTS ?= 200
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -ra

.PHONY: install dev pytorch test lint test-unit test-cluster demo demo-training bench soak simulate mutate generate
.NOTPARALLEL:

install: .venv/installed
dev: .venv/dev-installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@

.venv/mutate-installed: .venv/dev-installed
	$(BIN)/python -m pip install -q -e '.[mutate]'
	touch $@

test: lint test-unit test-cluster

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installed beforehand, so that the download does not count against a test's time limit.
pytorch: dev
	$(BIN)/python -c 'from dispatch_sandbox import pytorch; pytorch.environment()'

test-unit: pytorch
	$(PYTEST) tests -n 2

# One cluster at a time. Most cluster tests mostly wait, so they run four at once.
test-cluster: pytorch
	$(PYTEST) e2e/tests -n 4 -m 'not disruptive'
	$(PYTEST) e2e/tests -m disruptive
	$(PYTEST) e2e/lifecycle

demo: install
	$(BIN)/python e2e/demo.py

demo-training: install
	$(BIN)/python e2e/demo_training.py

bench: dev
	PYTHONPATH=e2e:tests $(BIN)/python -m bench $(ONLY)

soak: dev
	PYTHONPATH=e2e $(BIN)/python -m soak $(FAULTS) $(or $(SEED),1) $(STEPS)

simulate: dev
	PYTHONPATH=tests $(BIN)/python -m simulation $(if $(SEED),--seed $(SEED),--seeds $(SEEDS) --jobs $(JOBS))

mutate: .venv/mutate-installed
	PYTHONPATH=tests $(BIN)/python -m mutation --mutants $(MUTANTS) --seed $(or $(SEED),1) --jobs $(JOBS) $(if $(THOROUGH),--thorough)

generate: dev
	$(BIN)/python -m dispatch_operator.api.crds crds
	$(BIN)/python -m dispatch_operator.api.reference .
	$(BIN)/python -m dispatch_operator.capability_table docs/capabilities.md
