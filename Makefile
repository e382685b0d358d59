PYTHON ?= python3
INSTALLED := .venv/installed

.PHONY: demo test lint install

demo: $(INSTALLED)
	.venv/bin/recovery run demo --out runs/demo

test: $(INSTALLED)
	.venv/bin/pytest

lint: $(INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
