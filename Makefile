# Every target sets up what it needs in $(VENV). Start with `make demo` or `make test`.
PYTHON ?= python3
VENV ?= .venv
RUN := $(VENV)/bin/python
BASE ?= HEAD
BESIDE = build/beside/$(shell git rev-parse --short $(BASE))
STUBBED = $(subst /,.,$(basename $(shell find ctensor -name '*.pyi')))
# About five minutes of emulation on two cores.
EMULATED = $(addprefix tests/,machines scatter grid bins edges sparse math/test_threaded.py \
	math/test_large_reductions.py safety/test_threads.py)

.PHONY: help demo build test test-peers test-free-threaded test-windows test-aarch64 check-macos
.PHONY: lint bench bench-beside bench-sweep bench-scaling bench-files gpu docs pictures dist clean

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-19s %s\n", $$1, $$2}'

demo: build ## deposit particles on a grid, and compare with NumPy
	$(RUN) examples/deposition.py $(ARGS)

build: $(VENV)/.group-build ## compile what changed, in place
	$(RUN) setup.py --quiet build_ext --inplace

test: build $(VENV)/.group-test ## run the tests that need no large library; ARGS goes to pytest
	$(RUN) -m pytest -m "not peers" $(ARGS)

test-peers: build $(VENV)/.group-peers ## run the tests that need PyTorch, JAX and the like
	$(RUN) -m pytest -m peers $(ARGS)

# Only a pre-release of safetensors has a wheel for this Python, and its source needs Rust.
test-free-threaded: build/free-threaded/bin/python ## the same as `test`, on Python without the GIL
	PIP_ONLY_BINARY=safetensors $(MAKE) test PYTHON=$< VENV=.venv-free-threaded

test-windows: $(VENV)/.group-build ## cross-compile with MinGW, and test under Wine
	PYTHON=$(RUN) tools/cross windows -n logical $(ARGS)

test-aarch64: $(VENV)/.group-build ## cross-compile, and run the kernels' tests under qemu-user
	PYTHON=$(RUN) tools/cross aarch64 -n logical $(or $(ARGS),$(EMULATED))

check-macos: $(VENV)/.group-build ## compile and link every module for macOS arm64
	PYTHON=$(RUN) tools/cross macos

lint: build $(VENV)/.group-lint ## run the linters, the type checker and stubtest
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	. $(VENV)/bin/activate && find ctensor \( -name '*.pyx' -o -name '*.pxd' \) -exec cython-lint {} +
	$(RUN) -m mypy
	$(RUN) -m mypy.stubtest $(STUBBED) --mypy-config-file pyproject.toml \
		--ignore-disjoint-bases --allowlist tests/typecheck/allowlist.txt --ignore-unused-allowlist

bench: build $(VENV)/.group-bench ## time ctensor against its peers, as in ARGS="S3 --peers numba"
	$(RUN) -m bench $(ARGS)

bench-beside: build $(VENV)/.group-test ## time this tree beside another commit, as in BASE=HEAD~3
	test -e $(BESIDE)/.built || { mkdir -p $(BESIDE) && git archive $(BASE) | tar -xC $(BESIDE) && \
		cd $(BESIDE) && $(abspath $(RUN)) setup.py --quiet build_ext --inplace && touch .built; }
	$(RUN) -m bench.beside $(BESIDE) $(ARGS)

bench-sweep: build ## look for cliffs between neighbouring inputs, as in ARGS="take --vary width"
	$(RUN) -m bench.sweep $(ARGS)

bench-scaling: build ## time and memory up to 10^8 updates, and a Plan's cost
	$(RUN) -m bench.scaling $(ARGS)

bench-files: build $(VENV)/.group-bench ## time saving and loading 1 GB against PyTorch
	$(RUN) -m bench.files $(ARGS)

gpu: $(VENV)/.group-test ## build the CUDA path, then test and time it; needs nvcc and a GPU
	. $(VENV)/bin/activate && tools/check-gpu $(ARGS)

docs: $(VENV)/.group-docs ## build the manual into build/site; a broken link fails
	$(RUN) -m mkdocs build

pictures: build $(VENV)/.group-test ## run the tutorial, which redraws its pictures
	cd docs/pictures && $(abspath $(RUN)) -c "from tests.test_docs import ROOT, run_page; \
		run_page((ROOT / 'docs/tutorial.md').read_text('utf-8'), 'tutorial')"

dist: $(VENV)/.group-dist ## write an sdist, and a wheel built from it, to dist/
	$(RUN) -m build

clean: ## remove what the build wrote, and keep the environment
	rm -rf build dist ctensor.egg-info
	find ctensor tests \( -name '*.so' -o -name '*.pyd' \) -delete

# The .pth file lets this environment import the in-place build from any folder.
$(VENV)/.ready:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("ctensor needs Python 3.11 or later: name one, as in make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install --quiet "pip>=25.1"
	pwd > "$$($(RUN) -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/ctensor.pth"
	@touch $@

build/free-threaded/bin/python:
	@command -v micromamba >/dev/null || { echo "micromamba is missing. It fetches Python."; exit 1; }
	micromamba create -qy --override-channels -c conda-forge -p $(CURDIR)/build/free-threaded python-freethreading=3.14

# One stamp for each dependency group of pyproject.toml.
$(VENV)/.group-%: pyproject.toml $(VENV)/.ready
	$(RUN) -m pip install --quiet --group $*
	@touch $@

.NOTPARALLEL: # two pips must not write to one environment at once
