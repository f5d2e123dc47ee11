BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lab check export benchmark weights

demo: .venv/ready
	$(BIN)/colada demo

test: check
	$(BIN)/pytest -n 2

lab: .venv/ready
	$(BIN)/jupyter lab --notebook-dir . nbs/tutorials/01_five_minutes.ipynb

check: .venv/ready
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

# After editing a notebook.
export: .venv/ready
	$(BIN)/ruff format
	$(BIN)/nbdev_clean
	$(BIN)/nbdev_export

benchmark: .venv/ready
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/interfaces.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/formats.py

weights: .venv/ready
	$(BIN)/python scripts/train_shipped.py "$(DATA)"

.venv/ready: settings.ini setup.py constraints.txt
	python3 -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
