PYTHON ?= python3
export PYTHON
BIN := .venv/bin
# Many images set it, and every process of every test would then compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
# Tests spend much of their time waiting for jobs, so more files run at once than there are cores.
PARALLEL ?= --numprocesses=4 --dist=loadfile --no-loadscope-reorder
C_FILES := $(shell find hangwatch tests benchmarks -name '*.[ch]' -o -name '*.cc')
PROBE_SOURCES := pyproject.toml hatch_build.py $(filter hangwatch/%,$(C_FILES))
PYTHON_HEADERS = $(shell $(BIN)/python -c "import sysconfig; print(sysconfig.get_path('include'))")
MPI_HEADERS = $(BIN)/../include

.PHONY: demo quick test test-extra test-cluster test-gpu lint lint-c proto

demo: .venv/.demo
	$(BIN)/hangwatch demo

quick: lint
	$(BIN)/pytest --quiet --numprocesses=auto --dist=worksteal -m "not real"

test: .venv/.dev
	tests/environments.sh basic
	$(BIN)/pytest $(PARALLEL) -m "not extra"

# Needs root, and the Debian packages that .ci/run installs.
test-extra: .venv/.dev
	tests/environments.sh
	tests/cluster/tools.sh
	$(BIN)/pytest $(PARALLEL) -m extra

# A part of test-extra. It makes network namespaces, and runs Slurm and Kubernetes inside them.
test-cluster: .venv/.dev
	tests/environments.sh mpich openmpi5 torch stack horovod
	tests/cluster/tools.sh
	$(BIN)/pytest $(PARALLEL) tests/cluster

# Needs one NVIDIA card. TEST_GPU_PYTHON names a Python with PyTorch for CUDA, or one is installed.
test-gpu: export TEST_GPU ?= real
test-gpu: .venv/.dev
	test $(TEST_GPU) != real || nvidia-smi --list-gpus
	test -n "$(TEST_GPU_PYTHON)" || tests/environments.sh nccl
	CI=true $(BIN)/pytest --exitfirst tests/gpu
	$(BIN)/python -m benchmarks gpu

lint: .venv/.dev lint-c build/proto/.checked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# C++ needs CUDA's headers, so its warnings are errors where the tests compile it.
lint-c: build/lint-c
build/lint-c: .venv/.dev $(C_FILES) .clang-format .clang-tidy Makefile
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	printf '%s\n' $(filter %.c,$(C_FILES)) | xargs --max-procs=$$(nproc) -I{} \
	  $(BIN)/clang-tidy --quiet {} -- -Wall -Wextra -Werror -isystem $(PYTHON_HEADERS) -isystem $(MPI_HEADERS)
	mkdir -p build && touch $@

build/proto/.checked: .venv/.dev $(shell find proto -type f) $(wildcard hangwatch/rpc/*_pb2*)
	proto/generate.sh build/proto
	for file in build/proto/*; do diff $$file hangwatch/rpc/ || { echo "run: make proto"; exit 1; }; done
	touch $@

proto: .venv/.dev
	proto/generate.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: $(PROBE_SOURCES) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[demo]'
	touch $@

.venv/.dev: $(PROBE_SOURCES) | $(BIN)/pip
	test -x $(BIN)/uv || $(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --reinstall-package hangwatch --editable '.[dev]'
	touch $@
