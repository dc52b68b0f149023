PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint bench protos models

# Five services, one scan, one report. FLAIR=path takes your own scan, and AGE=54 adds the example risk.
demo: $(VENV)/.serve
	@$(BIN)/neurorad demo $(if $(value FLAIR),--flair "$$FLAIR") $(if $(AGE),--age "$$AGE")

test: $(VENV)/.develop
	$(BIN)/pytest

lint: $(VENV)/.develop
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict

bench: $(VENV)/.develop
	$(BIN)/python -m tests.benchmarks $(ONLY)

protos: $(VENV)/.develop
	$(BIN)/python protos/generate.py

# Retrains the shipped bundles from the public data in NEURORAD_TEST_DATA.
models: $(VENV)/.develop
	$(BIN)/neurorad train flair-lesions --out runs/flair-lesions \
	  --cohort "$$NEURORAD_TEST_DATA/glioma/cohort.csv" --cohort "$$NEURORAD_TEST_DATA/small-lesions/cohort.csv"
	cp runs/flair-lesions/model/* models/flair-lesions/
	$(BIN)/neurorad train glioma-grade --out runs/glioma-grade --cohort "$$NEURORAD_TEST_DATA/glioma/cohort.csv"
	cp runs/glioma-grade/model/* models/glioma-grade/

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
