PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
EXPORT := $(UV) export --quiet --no-hashes --no-emit-project --no-header --no-annotate

.PHONY: install demo test lint bench docs lock

install: .venv/installed

# Without compiled bytecode, each start of TFX takes a minute longer where Python may not write it.
.venv/installed: requirements.txt requirements-dev.txt pyproject.toml
	@$(PYTHON) scripts/check_platform.py
	test -x $(UV) || { $(PYTHON) -m venv --clear .venv && $(BIN)/pip install --quiet uv; }
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps \
		-r requirements.txt -r requirements-dev.txt -e .
	@touch $@

demo: install
	$(BIN)/cropline demo --workspace demo-workspace

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# PHOTOS is a folder of class folders, such as TensorFlow's flower_photos.
bench: install
	@test -n "$(PHOTOS)" || { echo "Give a folder of photos: make bench PHOTOS=flower_photos"; exit 2; }
	$(BIN)/python -m benchmarks.ingestion "$(PHOTOS)"
	$(BIN)/python -m benchmarks.input_pipeline "$(PHOTOS)"
	$(BIN)/python -m benchmarks.training_loop

docs: install
	$(BIN)/python scripts/recipe_reference.py > docs/recipe.md

# The lock is these two files, which name no package index. uv.lock does, and is not kept.
lock:
	$(EXPORT) --no-default-groups > requirements.txt
	$(EXPORT) | grep -vxFf requirements.txt > requirements-dev.txt
