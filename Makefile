PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EVERYTHING := .[dev,math,parquet,postgres,s3,scienceworld,xlsx]
# Only its simulators and data are used, so its own pins stay out.
BFCL := --no-deps bfcl-eval==2026.3.23
UV_INSTALL := $(BIN)/uv pip install --quiet --system-certs --python $(VENV)
export UV_COMPILE_BYTECODE ?= 1

.PHONY: install demo test test-commands test-library simulations lint lock

install: $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/seasoned demo

test: $(VENV)/installed-dev
	$(BIN)/pytest $(ARGS)

# The two halves of CI, which run side by side. A Ray cluster costs CPU even while it waits, so
# few run at once, and the library's tests take the time that they leave.
test-commands: $(VENV)/installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder checks/chaos tests/e2e $(ARGS)

test-library: $(VENV)/installed-dev
	nice $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder checks/kubernetes tests \
		--ignore tests/e2e $(ARGS)

simulations: $(VENV)/installed-dev
	SEASONED_TEST_FULL=1 $(BIN)/pytest tests/simulations --capture=no --timeout=0 $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# CUDA's packages are left out: they depend on the platform, and torch pins them itself.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet torch==2.13.0 '$(EVERYTHING)'
	build/lock/bin/pip list --format=freeze --exclude seasoned --exclude pip > build/frozen.txt
	sed -E '/^(nvidia|cuda|triton)/d; s/\+.*//' build/frozen.txt > constraints.txt

.PHONY: lock-gpu check-vllm
GPU_BUILD ?= build/vllm

# vLLM needs other versions of torch, transformers and FastAPI than constraints.txt has.
lock-gpu: $(GPU_BUILD)/tools/bin/uv
	$< pip compile pyproject.toml --extra vllm --extra math --extra postgres --extra scienceworld \
		--quiet --python-version 3.11 --python-platform x86_64-manylinux_2_35 \
		--no-header --no-annotate --output-file constraints-gpu.txt $(ARGS)

check-vllm: $(GPU_BUILD)/env/installed $(GPU_BUILD)/programs/bin/weed
	PATH="$$PATH:$(abspath $(GPU_BUILD))/programs/bin" $(GPU_BUILD)/env/bin/pytest checks/vllm $(ARGS)

$(GPU_BUILD)/tools/bin/uv:
	$(PYTHON) -m venv $(GPU_BUILD)/tools
	$(GPU_BUILD)/tools/bin/pip install --quiet uv

$(GPU_BUILD)/env/installed: pyproject.toml constraints-gpu.txt | $(GPU_BUILD)/tools/bin/uv
	$| venv --quiet --allow-existing --python $(PYTHON) $(@D)
	$| pip install --quiet --python $(@D) --constraint constraints-gpu.txt \
		--editable '.[vllm]' pytest pytest-asyncio pytest-timeout
	touch $@

$(GPU_BUILD)/programs/bin/weed:
	micromamba create --quiet --yes --prefix $(abspath $(GPU_BUILD))/programs -c conda-forge \
		seaweedfs kubernetes-helm

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

# uv is many times faster than pip. pip fetches torch, since its configuration may name a CPU build.
$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --no-deps --constraint constraints.txt uv torch
	$(UV_INSTALL) --constraint constraints.txt --editable '$(EVERYTHING)'
	$(UV_INSTALL) $(BFCL)
	touch $@ $(VENV)/installed

.PHONY: chart-schema check-kubernetes

chart-schema: $(VENV)/installed-dev
	$(BIN)/python k8s/values_schema.py

check-kubernetes: $(VENV)/installed-dev build/kubernetes-tools/installed
	$(BIN)/pytest checks/kubernetes --disable-warnings $(ARGS)

build/kubernetes-tools/installed:
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge actionlint etcd \
		shellcheck kubernetes-client=1.34 kubernetes-server=1.34 kubernetes-helm=4 seaweedfs=4.18
	touch $@

.PHONY: check-llama

check-llama: $(VENV)/installed-dev build/llama/cpp/bin/llama-server
	$(UV_INSTALL) --constraint constraints.txt gguf==0.19.0
	PATH="$$PATH:$(abspath build/llama)/cpp/bin" $(BIN)/pytest checks/llama $(ARGS)

build/llama/cpp/bin/llama-server:
	micromamba create --yes --quiet --prefix $(abspath build/llama)/cpp --channel conda-forge \
		'llama.cpp=9222=cpu*'

.PHONY: check-cluster check-availability check-partitions

check-cluster: $(VENV)/installed-dev build/kubernetes-tools/installed
	$(BIN)/pytest checks/cluster/test_cluster.py --disable-warnings --capture=no $(ARGS)

# These build a network, so they get a namespace of their own to build it in.
check-availability check-partitions: check-%: $(VENV)/installed-dev build/kubernetes-tools/installed
	unshare --map-root-user --net $(BIN)/pytest checks/cluster/test_$*.py \
		--disable-warnings --capture=no $(ARGS)

.PHONY: chaos benchmarks

chaos: $(VENV)/installed-dev
	SEASONED_TEST_FULL=1 $(BIN)/pytest checks/chaos --capture=no $(ARGS)

benchmarks: $(VENV)/installed-dev
	set -e; for name in throughput geoquery_speed recall cycles pauses proxy gateways conversation scale \
		dashboard review_queue review namespaces; do \
		$(BIN)/python -m benchmarks.$$name; done
	$(BIN)/python -m benchmarks.cascade proxy
