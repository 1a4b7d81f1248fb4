PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EVERYTHING := .[dev,math,scienceworld]
# Only its simulators and data are used, so its own pins stay out.
BFCL := --no-deps bfcl-eval==2026.3.23

.PHONY: install demo test lint lock

install: $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/seasoned demo

test: $(VENV)/installed-dev
	$(BIN)/pytest $(ARGS)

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

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '$(EVERYTHING)'
	$(BIN)/pip install --quiet $(BFCL)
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
