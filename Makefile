PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PEERS := .venv/.peers
GPU ?= real
STACKS ?= lowest-3.9 conda-3.10 pypi-3.11 pypi-3.12 pypi-3.13
PYTEST := $(BIN)/python -m pytest -q
ON_TWO_CORES := -n 2 --dist loadfile --no-loadscope-reorder -p tests.slow_first
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup rclone demo test test-all test-fast test-gpu test-matrix test-offline test-slurm lint docs bench

setup: $(READY)

$(READY): requirements.txt pyproject.toml setup.py $(wildcard fairseq_speech_ext/kernels/c/*)
	PYTHON="$(PYTHON)" bash tools/make_venv.sh
	touch $@

demo: $(READY)
	$(BIN)/python -m recipes.demo --out exp/demo

rclone: $(READY)
	bash tools/install_rclone.sh

test: $(READY) rclone
	$(PYTEST) $(ON_TWO_CORES) -p tests.without_repeats

test-all: $(READY) rclone
	$(PYTEST) $(ON_TWO_CORES)

test-fast: $(READY)
	$(PYTEST) $(ON_TWO_CORES) -m "not slow"

test-slurm: $(READY)
	$(PYTEST) tests/slurm

test-gpu: $(READY)
	SPEECH_EXT_GPU=$(GPU) $(PYTEST) -m gpu tests/gpu

# pypi-3.11 is .venv itself.
test-matrix: $(if $(filter pypi-3.11,$(STACKS)),$(READY))
	bash tools/test_matrix.sh $(STACKS)

test-offline:
	PYTHON="$(PYTHON)" bash tools/test_offline.sh

bench: $(PEERS) rclone
	$(BIN)/python -m benchmarks --tensorflow-python .venv/tensorflow/bin/python $(BENCH_ARGS)

# TensorFlow gets an environment of its own, or other packages would import it.
$(PEERS): $(READY)
	$(BIN)/python -m pip install --constraint requirements.txt lilcom==1.8.2
	$(BIN)/python -m venv .venv/tensorflow
	.venv/tensorflow/bin/python -m pip install tensorflow-cpu==2.22.0
	touch $@

docs: $(READY)
	$(BIN)/python -m tools.write_reference

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/shellcheck -x .ci/run tools/*.sh recipes/*.sh recipes/*/*.sh tests/slurm/*.sh
