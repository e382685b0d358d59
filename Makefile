PYTHON ?= python3
INSTALL := .venv/bin/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-distributed test-wheel lint install bench bench-gpu

demo: .venv/installed
	.venv/bin/recovery run demo --out runs/demo

test: .venv/installed
	.venv/bin/pytest -m 'not distributed and not wheel'

test-distributed: .venv/installed-deepspeed
	.venv/bin/pytest -m distributed

test-wheel: .venv/installed
	.venv/bin/pytest -m wheel

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/installed-bench
	.venv/bin/python -m benchmarks.speed.cpu
	.venv/bin/python benchmarks/corpus_scale.py

bench-gpu: .venv/installed
	.venv/bin/python -m benchmarks.speed.gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) '.[dev,$*]'
	touch $@
