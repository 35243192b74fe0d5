PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all pytest lint bench gpu lowest newest keys

demo: .venv/.base  # make a scene, train all three on built-in data, and write runs/demo/report.html
	$(BIN)/python -m benchmarks.demo

test: CHOSEN = not slow
test test-all: .venv/.test  # side by side, as the linters use one core
	$(MAKE) --jobs 2 --keep-going lint pytest CHOSEN="$(CHOSEN)"

pytest: .venv/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "$(CHOSEN)"

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# The root is the package, so mypy has to find it under that name.
	mkdir -p .mypy_cache/package && ln -sfn $(CURDIR) .mypy_cache/package/tercet
	cd .mypy_cache/package && $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml -p tercet

bench: .venv/.bench  # one row alone: make bench ROWS=tokenise
	$(BIN)/python -m benchmarks.speed $(ROWS)

gpu: .venv/.test  # the CUDA tests, losses beside the CPU's, and the speed of each script
	$(BIN)/python -m benchmarks.gpu

# Each builds an environment of its own, which takes some GB with the CUDA build of torch.
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.14
SHORT_TESTS := tests/scripts/test_released.py tests/scripts/test_pretend_gpu.py tests/scripts/test_mesh_assets.py \
  "tests/scripts/test_faults.py::test_kills_change_nothing[2-mesh]" \
  "tests/scripts/test_faults.py::test_loader_processes_that_are_spawned_change_nothing[seg]"

lowest: PYTHON = $(OLDEST_PYTHON)  # the lowest version of each requirement that setup.py allows
lowest: PINS = $(shell sed -n 's/^ *.\([a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.py | grep -v spconv)
newest: PYTHON = $(NEWEST_PYTHON)  # the newest Python that torch supports, and the newest requirements
lowest newest:
	$(PYTHON) -m venv .venv/$@
	.venv/$@/bin/pip install --quiet --upgrade $(PINS) . pytest hypothesis plyfile setuptools
	NUMBA_CACHE_DIR=$(CURDIR)/.venv/$@/numba .venv/$@/bin/python -m pytest -q $(SHORT_TESTS)

.venv/.base: setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.test .venv/.bench: .venv/.%: .venv/.base
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

keys: .venv/.base  # rewrite docs/keys.md from the comments beside the settings
	{ printf '# Every key\n\nThe values are those of the `default` configs. `make keys` writes this page.\n'; \
	  for task in mesh cls seg; do \
	    printf '\n## train_%s.py\n\n```\n' $$task; $(BIN)/python train_$$task.py --keys; echo '```'; \
	  done; } > docs/keys.md
