PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SAMPLE := sample_data/ring_bp5_group/monitor.bp
COPY := out/demo/monitor_%06T.bp5

.PHONY: demo test test-slow bytecode lint docs bench bench-quick test-package test-oldest test-newest clean

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: $(VENV)/.base
	$(BIN)/openpmd-stream info $(SAMPLE)
	$(BIN)/openpmd-stream stats $(SAMPLE) --every 5 --recompute
	$(BIN)/openpmd-stream convert $(SAMPLE) $(COPY) --overwrite
	$(BIN)/openpmd-stream verify $(SAMPLE) $(COPY)
	$(BIN)/openpmd-stream audit $(COPY)
	$(BIN)/openpmd-stream stats $(COPY) --every 5 --recompute

# The tests and benchmarks start many processes, which may be told not to keep their bytecode.
bytecode: $(VENV)/.dev
	$(BIN)/python -m compileall -q openpmd_stream tests/support

test: bytecode
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

test-slow: bytecode
	$(BIN)/pytest -n 2 --dist worksteal -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

bench bench-quick: bytecode
	$(BIN)/python benchmarks/run.py $(if $(findstring quick,$@),--quick) $(ARGS)

test-package test-oldest test-newest: bytecode
	PATH="$(abspath $(BIN)):$$PATH" bash .ci/$(subst test-,,$@)

clean:
	rm -rf $(VENV) out site build dist *.egg-info
