SHELL := bash
PYTHON ?= python3
SEEDS ?= 1000
JOBS ?= 2
FAULTS ?= 200
STEPS ?= 120
MUTANTS ?= 200
BIN := .venv/bin
LEFT_OUT := .venv/left-out.jsonl
PYTEST := $(BIN)/pytest -q -ra --left-out=$(LEFT_OUT)
PROVIDER := from dispatch_sandbox.sandbox import ROOT_NEEDED, choose_provider; provider = choose_provider()
# Plain processes cannot run these controllers, so for them nothing is built.
BUILD_UPSTREAM := $(BIN)/python -c '$(PROVIDER); from dispatch_sandbox import upstream; provider == "processes" or upstream.build()'

.PHONY: install dev bytecode pytorch modules upstream test lint test-unit test-cluster test-upstream forget-left-out
.PHONY: demo demo-cgroup-v2 demo-training bench soak simulate mutate generate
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

# The unit tests get the core that the disruptive ones leave idle.
test: BESIDE = nice -n 5 $(PYTEST) tests -n 1 >&2 |
test: lint modules test-cluster
	@PYTHONPATH=e2e $(BIN)/python -m left_out $(LEFT_OUT)

forget-left-out: dev
	@rm -f $(LEFT_OUT)

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests start Python hundreds of times. With PYTHONDONTWRITEBYTECODE set, each would compile these again.
bytecode: dev
	$(BIN)/python -m compileall -q operator adapters e2e

# Installed beforehand, so that the download does not count against a test's time limit.
pytorch: dev
	$(BIN)/python -c 'from dispatch_sandbox import pytorch; pytorch.environment()'

# Likewise: some unit tests read Kubeflow's examples.
modules: dev
	$(BIN)/python -c 'from dispatch_sandbox import upstream; upstream.download()'

upstream: dev
	$(BUILD_UPSTREAM)

test-unit: bytecode pytorch modules forget-left-out
	$(PYTEST) tests -n 2

# One cluster at a time. The controllers compile beside the tests that mostly wait and do not need them.
# A pipe, unlike `&`, lets Ctrl-C stop every side. The lifecycle tests compare the host before and after, so no
# other test runs beside them.
test-cluster: bytecode pytorch forget-left-out
	set -o pipefail; nice -n 19 $(BUILD_UPSTREAM) >&2 | { \
	  $(BESIDE) $(PYTEST) e2e/tests -m 'disruptive and not upstream' && $(PYTEST) e2e/lifecycle -m 'not upstream'; }
	$(PYTEST) e2e/tests -n 4 -m 'not disruptive'
	$(PYTEST) e2e/tests -m 'disruptive and upstream'
	$(PYTEST) e2e/lifecycle -m upstream

# The operator's image is served by the namespace cluster's own registry.
test-upstream: dev
	@$(BIN)/python -c '$(PROVIDER); provider == "namespaces" or exit(f"error: make test-upstream needs {ROOT_NEEDED}")'
	$(MAKE) pytorch upstream
	DISPATCH_OPERATOR=pod $(PYTEST) e2e/tests -n 4 -m 'upstream and not disruptive'
	DISPATCH_OPERATOR=pod $(PYTEST) e2e/tests -m 'upstream and disruptive'

demo: install
	$(BIN)/python e2e/demo.py

# The guest has no network, so the demo runs here first, to fill the sandbox's cache.
demo-cgroup-v2: install
	DISPATCH_SANDBOX_PROVIDER=namespaces $(MAKE) demo
	bash e2e/guest.sh env DISPATCH_SANDBOX_PROVIDER=namespaces make demo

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
	PYTHONPATH=e2e $(BIN)/python -m harness.chart
