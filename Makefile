PYTHON ?= python3
BIN := .venv/bin
export PYTHON
# Tests mostly wait for jobs, so files run side by side; but not those whose jobs have a speed.
PARALLEL ?= --numprocesses=3 --dist=loadfile

.PHONY: demo test lint test-cluster proto

demo: .venv/.demo
	$(BIN)/hangwatch demo

test: lint
	tests/environments.sh
	$(BIN)/pytest $(PARALLEL) --ignore=tests/slow
	$(BIN)/pytest tests/slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	proto/generate.sh build/proto
	for file in build/proto/*; do diff $$file hangwatch/rpc/ || { echo "run: make proto"; exit 1; }; done

# Needs root: it makes network namespaces, and runs Slurm and Kubernetes inside them.
test-cluster: .venv/.dev
	tests/environments.sh mpich openmpi5 torch horovod
	tests/cluster/tools.sh
	$(BIN)/pytest -o addopts=--import-mode=importlib $(PARALLEL) tests/cluster

proto:
	proto/generate.sh

.venv/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
