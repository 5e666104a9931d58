PYTHON ?= python3
export PYTHON
BIN := .venv/bin
# The manifest and the samples are copied at installation, so a change in them installs again.
INSTALLED_FROM := pyproject.toml napari.yaml $(wildcard sample_data/*)
# Widgets need a display, and on Linux they get one of their own.
ON_A_DISPLAY := $(if $(filter Linux,$(shell uname)),xvfb-run -a -s "-screen 0 1400x900x24")
PACKAGES_dev := xvfb xauth
# Training needs PyTorch, which has no floor among the base dependencies.
OLDEST_TESTS ?= --ignore tests/training --ignore tests/widgets/test_train_denoiser.py
PACKAGES_bench := enfuse xvfb xauth

.PHONY: demo test test-oldest lint bench screenshots

demo: .venv/all
	$(BIN)/fovea demo

test: .venv/dev
	$(ON_A_DISPLAY) $(BIN)/pytest

# With a cache of its own, since each numba discards the kernels that another compiled.
test-oldest: .venv/oldest/installed
	NUMBA_CACHE_DIR=$(CURDIR)/.venv/oldest/kernels $(ON_A_DISPLAY) .venv/oldest/bin/pytest $(OLDEST_TESTS)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/npe2 validate --imports napari-fovea

bench: .venv/all .venv/bench
	$(ON_A_DISPLAY) $(BIN)/python benchmarks/speed.py

screenshots: .venv/dev
	$(ON_A_DISPLAY) $(BIN)/python scripts/screenshots.py docs/images

.venv/all .venv/dev .venv/bench: .venv/%: $(INSTALLED_FROM)
	sh scripts/system-libraries.sh $(PACKAGES_$*)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

.venv/oldest/installed: $(INSTALLED_FROM)
	sh scripts/system-libraries.sh $(PACKAGES_dev)
	$(PYTHON) -m venv $(@D)
	sed -n '/^dependencies/,/^]/s/ *"\([^[]*\).*>=\(.*\)",/\1==\2/p' pyproject.toml > $(@D)/floors.txt
	$(@D)/bin/pip install --quiet --no-compile --requirement $(@D)/floors.txt --editable ".[test]"
	touch $@
