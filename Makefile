PYTHON ?= python3
INSTALL := .venv/bin/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-distributed lint install

demo: .venv/installed
	.venv/bin/recovery run demo --out runs/demo

test: .venv/installed
	.venv/bin/pytest -m 'not distributed'

test-distributed: .venv/installed-deepspeed
	.venv/bin/pytest -m distributed

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch $@

.venv/installed-deepspeed: .venv/installed
	$(INSTALL) '.[dev,deepspeed]'
	touch $@
