PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup demo test lint

setup: $(READY)

$(READY): requirements.txt pyproject.toml setup.py
	PYTHON="$(PYTHON)" bash tools/make_venv.sh
	touch $@

demo: $(READY)
	$(BIN)/python -m recipes.demo --out exp/demo

test: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/shellcheck -x .ci/run tools/*.sh recipes/*.sh recipes/*/*.sh
