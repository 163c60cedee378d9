# `make demo` and `make test` set up .venv by themselves.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# An install compiles the runtime's extension, so it is stale when any of these changes.
INSTALLED_FROM := pyproject.toml setup.py toolchain/npugen/runtime/_native.pyx \
	$(wildcard toolchain/npugen/runtime/native/*.pxi templates/include/npugen/host/*.h) \
	templates/include/npugen/abi.h templates/include/npugen/glibc.h

.PHONY: help demo test test-all lint bench clean prerequisites

help:
	@echo "make demo      k-means over an image's pixels, beside NumPy"
	@echo "make test      the tests that need no framework"
	@echo "make test-all  all tests; installs ONNX Runtime, TensorFlow, PyTorch and JAX"
	@echo "make lint      ruff, mypy and the import layers"
	@echo "make bench     the speed beside other tools; installs them"
	@echo "make clean     remove .venv and all build output"

demo: $(VENV)/has-core
	$(BIN)/npugen build ops/nearest_centroid.toml --no-grad -o build/demo
	$(BIN)/python benchmarks/demo.py build/demo

test: $(VENV)/has-test
	$(BIN)/pytest -q -n auto -m "not slow and not frameworks" $(ARGS)

test-all: $(VENV)/has-dev
	$(BIN)/pytest -q -n auto --dist loadfile

lint: $(VENV)/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	mkdir -p build
	$(BIN)/python -m benchmarks --json build/timings.json $(ARGS)
	$(BIN)/python -m benchmarks.unseen
	$(BIN)/python -m benchmarks.library
	$(BIN)/python -m benchmarks.contractions
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.training.readme
	$(BIN)/python -m benchmarks.blocks
	$(BIN)/python -m benchmarks.cliffs layouts
	$(BIN)/python -m benchmarks.cliffs sizes
	$(BIN)/python -m benchmarks.dispatch
	$(BIN)/python -m benchmarks.hosts
	$(BIN)/python -m benchmarks.fuse

clean:
	rm -rf $(VENV) build dist benchmarks/generated .pytest_cache toolchain/*.egg-info toolchain/npugen/runtime/*.so

# has-NAME records that the checkout is installed with the extra NAME, or with none for `core`.
.PRECIOUS: $(VENV)/has-%
$(VENV)/has-%: $(INSTALLED_FROM) | $(BIN)/pip prerequisites
	$(BIN)/pip install --quiet --editable ".$(filter-out [core],[$*])"
	@touch $@ $(VENV)/has-core $(if $(filter dev,$*),$(VENV)/has-test)

$(BIN)/pip: | prerequisites
	$(PYTHON) -m venv $(VENV)

prerequisites:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "npugen needs Python 3.11 or later, and '$(PYTHON)' is missing or older. Try: make PYTHON=python3.11" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null || { \
		echo "npugen needs Python's venv module. On Debian: apt-get install python3-venv" >&2; exit 1; }
	@test -f "$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" || { \
		echo "npugen needs Python's headers. On Debian: apt-get install python3-dev" >&2; exit 1; }
	@echo '#include <stdio.h>' | $(CC) -E -x c - >/dev/null 2>&1 || { \
		echo "npugen needs a C compiler, and '$(CC)' does not work. On Debian: apt-get install gcc libc6-dev" >&2; exit 1; }
