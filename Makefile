PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(CURDIR)/.tools/bin:$(PATH)
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint bench bench-gpu protos models lock bento cluster-test load fault-test

# Five services, one scan, one report. FLAIR=path takes your own scan, and AGE=54 adds the example risk.
demo: $(VENV)/.serve
	@$(BIN)/neurorad demo $(if $(value FLAIR),--flair "$$FLAIR") $(if $(AGE),--age "$$AGE")

test: $(VENV)/.develop
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.develop
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict

# The long form of the test that kills services, the PACS and the database. Needs root and `.ci/tools`.
fault-test: $(VENV)/.develop
	NEURORAD_FAULT_STUDIES=200 $(BIN)/pytest tests/pacs/test_survival.py --capture=no

bench: $(VENV)/.develop
	$(BIN)/python -m tests.benchmarks $(ONLY)

# Needs a GPU, and a CUDA build of torch.
bench-gpu: $(VENV)/.develop
	@$(PIP) --editable ".[gpu]"
	$(BIN)/python -m tests.benchmarks.gpu

protos: $(VENV)/.develop
	$(BIN)/python protos/generate.py

# Retrains the shipped bundles from the public data in NEURORAD_TEST_DATA.
SEGMENTER_COHORTS = --cohort "$$NEURORAD_TEST_DATA/glioma/cohort.csv" --cohort "$$NEURORAD_TEST_DATA/small-lesions/cohort.csv"
models: $(VENV)/.develop
	$(BIN)/neurorad train flair-lesions --skip-test --out runs/flair-lesions $(SEGMENTER_COHORTS)
	$(BIN)/neurorad train flair-lesions-tune --fine-tune runs/flair-lesions --out runs/flair-lesions-tune $(SEGMENTER_COHORTS)
	cp runs/flair-lesions-tune/model/* models/flair-lesions/
	$(BIN)/neurorad train glioma-grade --out runs/glioma-grade --cohort "$$NEURORAD_TEST_DATA/glioma/cohort.csv"
	cp runs/glioma-grade/model/* models/glioma-grade/

# What the images install. Run it after changing a dependency; UPGRADE=1 also moves to the newest versions.
COMPILE = $(BIN)/uv pip compile pyproject.toml --quiet --no-header --generate-hashes --no-strip-extras \
  --python-version 3.11 --python-platform x86_64-manylinux_2_36 $(if $(UPGRADE),--upgrade)
lock: $(VENV)/.develop
	$(COMPILE) --extra postgres --extra s3 --output-file deploy/requirements.txt
	$(COMPILE) --extra postgres --extra s3 --extra gpu --output-file deploy/requirements-gpu.txt \
	  $$(sed -n 's/^\([a-z0-9._-]*\).*==.*/--no-emit-package \1/p' deploy/requirements.txt)
	sed -i.old '/^#/d' deploy/requirements-gpu.txt && rm deploy/requirements-gpu.txt.old

bento: $(VENV)/.serve
	BENTOML_DO_NOT_TRACK=True $(BIN)/bentoml build --bentofile deploy/bentofile.yaml .

# Builds the image and tests the chart on a one-node cluster of its own. Needs root and `.ci/tools cluster`.
cluster-test: $(VENV)/.develop
	$(BIN)/python -m tests.cluster $(BIN)/pytest tests/cluster --capture=no

# With URL=, offers RATE requests a second to that gateway. Without, starts five services and finds their capacity.
RATE ?= 1
FOR ?= 60s
load: $(VENV)/.develop
	$(if $(URL),$(BIN)/locust --locustfile deploy/locustfile.py --headless --only-summary \
	  --host "$(URL)" --rate $(RATE) --run-time $(FOR),$(BIN)/python -m tests.benchmarks.capacity)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serve: pyproject.toml | $(BIN)/python
	@echo "Installing neurorad into $(VENV)..."
	@$(PIP) --editable .
	@touch $@

# The shipped weights were trained and exported with this torch.
$(VENV)/.develop: pyproject.toml | $(BIN)/python
	@echo "Installing neurorad with its training and development tools into $(VENV)..."
	@$(PIP) --editable ".[train,dev]" torch==2.13.0
	@touch $@ $(VENV)/.serve
