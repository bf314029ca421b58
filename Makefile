PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEVICE ?= cpu

.PHONY: install demo test test-gpu test-slow test-lowest bench lint

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/wean demo

test: $(INSTALLED)
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-gpu: $(INSTALLED)
	if $(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then \
		$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,quantize]'; fi
	$(BIN)/pytest -q -rs -m gpu tests/test_gpu.py

# These three make environments of their own.
test-slow:
	$(PYTHON) -m venv build/slow
	build/slow/bin/pip install --quiet --constraint constraints.txt --editable '.[dev,slow]'
	PATH=$(CURDIR)/build/slow/bin:$$PATH pytest -q -m slow
	WEAN_KILLS=20 WEAN_FUZZ=5000 build/slow/bin/pytest -q -m '' -k 'kill or fuzz'
	.ci/check-install git

test-lowest:
	$(PYTHON) -m venv build/lowest
	build/lowest/bin/pip install --quiet --editable '.[dev]' $$(.ci/lowest-versions | grep ^torch=)
	build/lowest/bin/pip install --quiet --no-warn-conflicts $$(.ci/lowest-versions)
	build/lowest/bin/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder

bench:
	$(PYTHON) -m venv build/bench
	build/bench/bin/pip install --quiet --constraint constraints.txt --editable '.[bench]'
ifeq ($(DEVICE),cpu)
	for name in known training ablation growth evaluation small_model; do build/bench/bin/python benchmarks/$$name.py || exit; done
else
	build/bench/bin/python benchmarks/training.py --device $(DEVICE) --model llama-3.2-3b
endif

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
