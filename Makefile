PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
STACKS ?= pypi-3.11 pypi-3.13 conda-3.10
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup demo test test-matrix lint bench

setup: $(READY)

$(READY): requirements.txt pyproject.toml setup.py
	PYTHON="$(PYTHON)" bash tools/make_venv.sh
	touch $@

demo: $(READY)
	$(BIN)/python -m recipes.demo --out exp/demo

test: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

# pypi-3.11 is .venv itself.
test-matrix: $(if $(filter pypi-3.11,$(STACKS)),$(READY))
	bash tools/test_matrix.sh $(STACKS)

bench: $(READY)
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/shellcheck -x .ci/run tools/*.sh recipes/*.sh recipes/*/*.sh tests/runs/slurm/*
