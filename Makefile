PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
RUN := runs/quickstart

.PHONY: install test acceptance docs lint quickstart

install: $(INSTALLED)

$(INSTALLED): setup.cfg constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# Drives the web page and the manual's site in Chromium, and installs the package into a clean environment, which needs PyPI.
acceptance: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile acceptance

# Writes site/. A broken link or anchor fails it.
docs: $(INSTALLED)
	$(BIN)/zensical build --clean --strict

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quickstart: $(INSTALLED)
	$(BIN)/kgflat fit --data.graph world --out $(RUN) --overwrite --trainer.max_time 00:00:01:30
	$(BIN)/kgflat test --run $(RUN)
	$(BIN)/kgflat predict --run $(RUN) --relation capital --tail Jakarta -k 5
	$(BIN)/kgflat predict --run $(RUN) --head Germany --relation neighbour -k 5
	$(BIN)/kgflat predict --run $(RUN) --head Indonesia --relation capital -k 3
	$(BIN)/kgeditor edit replace --run $(RUN) --head Indonesia --relation capital --old Jakarta --new Surabaya
	$(BIN)/kgflat predict --run $(RUN) --head Indonesia --relation capital -k 3
