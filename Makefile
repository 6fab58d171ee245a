PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo docs test test-slow test-gpu lint

install: $(READY)

$(READY): requirements.txt pyproject.toml $(wildcard mcwm_agents/nn/kernel/*.[ch])
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	@touch $@

demo: $(READY)
	$(BIN)/python train.py --algo mcwm --env MCWM/WalkerFriction-v5 --quick

docs: $(READY)
	$(BIN)/mkdocs build --strict

test: $(READY)
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 -m slow

test-gpu: $(READY)
	$(BIN)/pytest --quiet -m gpu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
