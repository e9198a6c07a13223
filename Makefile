PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
BIN = $(VENV)/bin
MARKS ?= not slow

.PHONY: demo test test-all test-oldest lint install faiss-gpu

demo: install
	$(BIN)/memesift demo

# Four workers fill two cores, since tests often wait for the disk, the browser or the service.
# glibc would hand each large array back to the system and fault it in again, which takes a quarter of OCR's time.
test: export MALLOC_ARENA_MAX = 1
test: export MALLOC_MMAP_MAX_ = 0
test: export MALLOC_TRIM_THRESHOLD_ = 1000000000
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist worksteal -m '$(MARKS)'

test-all:
	$(MAKE) test MARKS=

# Every dependency at its lower bound, in an environment of its own. They use what others have deprecated since.
test-oldest: $(VENV)-oldest.txt
	PYTEST_ADDOPTS='-W ignore::DeprecationWarning' $(MAKE) test VENV=$(VENV)-oldest CONSTRAINTS=$<

$(VENV)-oldest.txt: pyproject.toml
	grep -oE '"[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

# pip would compile on one core, and the packages' own tests too. Some packages hold files that don't compile.
$(VENV)/installed: pyproject.toml $(CONSTRAINTS)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "memesift needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --no-compile --constraint $(CONSTRAINTS) --editable '.[dev,ray,serve]'
	$(BIN)/python -m compileall -qq -j 0 -x '/tests?/' $(VENV)/lib memesift || true
	touch $@

# The two builds share one import name, so an extra can't swap them.
faiss-gpu: install
	$(BIN)/python -m pip uninstall --yes faiss-cpu
	$(BIN)/python -m pip install --constraint constraints.txt faiss-gpu
