# Each target sets up what it needs in .venv. Set VENV to use another folder, and PYTHON for another interpreter.
PYTHON ?= python3
VENV ?= .venv
RUN := $(VENV)/bin/python
PYTEST := $(RUN) -m pytest -q -n 2
CORE := --ignore tests/torch --ignore tests/integrations --ignore tests/cuda

.PHONY: demo test test-install test-torch test-integrations test-cuda test-cpus test-arm test-windows
.PHONY: gpu-check lint soak bench tune sweep docs coefficients
.PRECIOUS: $(VENV)/with-%

demo: $(VENV)/with-bfloat16
	$(RUN) examples/demo.py

test: $(VENV)/with-test
	$(PYTEST) $(CORE)

# The choices made for other x86 processors, run with this one's instructions.
CPUS ?= haswell skylake-avx512 emeraldrapids znver3 znver4 znver5
test-cpus: $(VENV)/with-test
	for cpu in $(CPUS); do echo $$cpu; TEST_CPU=$$cpu $(PYTEST) $(CORE) $(ARGS) || exit; done

test-arm test-windows: test-%: $(VENV)/emulated/%/bin/run
	$< -m pytest -q $(CORE) $(ARGS)

# It downloads distilgpt2 (350 MB) from Hugging Face, and torch.compile needs a C++ compiler.
test-torch: $(VENV)/with-test-torch
	$(PYTEST) --dist loadfile tests/torch

test-integrations: $(VENV)/with-test-integrations
	$(PYTEST) --dist loadfile tests/integrations

# The GPU's kernels without a GPU: compiled by NVRTC, and built for the host by g++.
test-cuda: $(VENV)/with-test-cuda
	TEST_BACKEND=standin $(PYTEST) -k "standin or cuda" tests/cuda \
		$$(grep -rl --include 'test_*.py' --exclude-dir cuda 'def test.*[(]backend' tests)

# On a machine with a GPU. It uses PYTHON as it is, and installs nothing.
RESULTS ?= results/gpu
gpu-check:
	PYTHONPATH="kernels:python$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m tools.gpu_check "$(RESULTS)"

test-install: $(VENV)/with-test
	tools/check_install.sh $(RUN)

soak: $(VENV)/with-test
	$(RUN) -m tools.soak --large $(ARGS)

lint: $(VENV)/with-lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(VENV)/bin/lint-imports --no-cache

bench: $(VENV)/with-bench
	$(RUN) -m bench $(ARGS)

tune: $(VENV)/with-test
	$(RUN) -m tools.tune $(ARGS)

sweep: $(VENV)/with-test
	$(RUN) -m tools.sweep $(ARGS)

docs: $(VENV)/with-test $(VENV)/with-bench
	$(RUN) -m tools.accuracy_page
	$(RUN) -m tools.functions_page

coefficients: $(VENV)/with-test
	$(RUN) -m tools.fit_coefficients

$(RUN):
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --editable ".[$*]"
	@touch $@

$(VENV)/emulated/%/bin/run: pyproject.toml tools/emulate.sh | $(RUN)
	rm -rf $(VENV)/emulated/$*
	tools/emulate.sh $* $(VENV)/emulated/$* $(RUN)
