# Needs only Python 3.12 or later, pip and make. With pyenv, .python-version selects one.
PYTHON ?= $(shell for p in python3 python3.12 python3.13 python3.14; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
PACKAGES := omics_pymc paramedic_pymc scdeco_pymc
KERNELS := $(shell grep -rlE --include='*.py' '@(kernel|inline|intrinsic)' $(PACKAGES))

.PHONY: setup demo lint test docs notebooks calibrate bench

setup: .venv/installed .venv/kernels

demo: setup
	$(BIN)/python examples/demo.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# Tests of one file share compiled models, so a file stays in one process.
test: lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

docs: setup
	$(BIN)/mkdocs build

# With STORE=--inplace, the outputs are written back.
notebooks: setup
	$(BIN)/jupyter execute --timeout 600 $(STORE) notebooks/*.ipynb

calibrate: setup
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m calibration

bench: setup
	$(BIN)/python benchmarks/copula_speed.py
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/abundance_speed.py published example vaginal options whole

.venv/installed: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "Python 3.12 or later is needed: make PYTHON=/path/to/it"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# numba does not notice an edit to a kernel that another file's kernel calls.
.venv/kernels: $(KERNELS) | .venv/installed
	find $(PACKAGES) -name '*.nb[ic]' -delete
	touch $@
