# Every target installs what it needs: uv into .tools, then the locked packages into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
NODE := .tools/node
# The tests mostly compile, on one core each. Use JOBS=0 on a GPU.
JOBS ?= 2

.PHONY: install torch libtpu demo test slow golden verify benchmark lint docs

install: $(UV)
	$(UV) sync --locked --inexact --python $(PYTHON)

# For the tests that convert real .pt files. They are skipped without it.
torch: install
	$(BIN)/pip install --quiet torch==2.13.0

# The TPU compiler. Without it, the tests of `fewshot fit` only lower the steps. It stays out of
# .venv, where every JAX process would load it to look for a TPU.
libtpu: install
	$(UV) export --quiet --locked --extra tpu --no-emit-project --no-hashes -o .tools/locked.txt
	$(UV) pip install --python .venv --target .tools/tpu --no-deps -c .tools/locked.txt libtpu

demo: install
	$(BIN)/python -m vat_jax.main --config=configs/demo.py

test: install
	$(BIN)/pytest -n $(JOBS) --dist loadfile -m "not slow and not golden and not verify"

slow: install
	$(BIN)/pytest -n $(JOBS) --dist loadfile -m slow

golden: install
	$(BIN)/pytest -n $(JOBS) --dist loadfile -m golden -rP

verify: install
	$(BIN)/pytest -m verify

# For example: make benchmark ARGS="--only steps --rounds 5"
benchmark: install
	$(BIN)/python -m benchmarks.speed $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npm install --silent --no-audit --no-fund --prefix $(NODE) typescript@7.0.2 @biomejs/biome@2.6.9
	$(NODE)/node_modules/.bin/biome check --error-on-warnings
	$(NODE)/node_modules/.bin/tsc

# MkDocs needs none of the project's packages, so it has an environment of its own.
docs:
	$(PYTHON) -m venv .tools/docs
	.tools/docs/bin/pip install --quiet -r docs/site/requirements.txt
	.tools/docs/bin/mkdocs build --strict

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
