VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo serve test lint bench soak setup

demo: $(VENV)/.serving
	$(BIN)/mvcnet demo

serve: $(VENV)/.serving
	$(BIN)/mvcnet serve

# Each process has a core, so none needs further threads for its arithmetic.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: setup
	$(BIN)/python -m benchmarks $(SECTIONS)

soak: setup
	$(BIN)/python -m benchmarks soak

setup: $(VENV)/.everything

$(BIN)/python$(VERSION):
	@test ! -e $(VENV)/pyvenv.cfg || { echo "$(VENV) is not of Python $(VERSION). Remove it, or name another folder with VENV="; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serving: pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(INSTALL) ".[cpu]"
	touch $@

$(VENV)/.everything: pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(INSTALL) ".[cpu,train,triton,postgres,dev]"
	touch $@ $(VENV)/.serving
