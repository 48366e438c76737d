PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
EXPORT := $(UV) export --quiet --no-hashes --no-emit-project --no-header --no-annotate

ENGINE ?= $(if $(shell docker info >/dev/null 2>&1 && echo yes),docker,podman)
IMAGE ?= cropline:latest
GPU_IMAGE ?= $(IMAGE)-gpu
TARGETS ?= cpu gpu serve
tag = $(if $(filter gpu,$(1)),$(GPU_IMAGE),$(if $(filter cpu,$(1)),$(IMAGE),$(IMAGE)-$(1)))
comma := ,
BUILD = $(ENGINE) build --file docker/Dockerfile $(if $(BASE),--build-arg BASE=$(BASE)) \
	$(if $(CA),--secret id=ca$(comma)src=$(CA)) $(BUILD_FLAGS)
CLUSTER_TESTS = PATH="$(CURDIR)/.tools/env/bin:$$PATH" \
	CONTAINERS_CONF="$(CURDIR)/.tools/containers.conf" $(BIN)/pytest
# A file's tests share their fixtures, so each file goes to one worker, in the order of collection.
BY_FILE = $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: install install-gpu demo test test-system test-long test-quick test-cluster test-containers test-kubeflow test-gpu lint image push bench faults fuzz docs lock

# PYTHON=python3.11 chooses the interpreter.
install: .venv/installed

# Without compiled bytecode, each start of TFX takes a minute longer where Python may not write it.
.venv/installed: requirements.txt requirements-dev.txt pyproject.toml
	@$(PYTHON) scripts/check_platform.py
	test -x $(UV) || { $(PYTHON) -m venv --clear .venv && $(BIN)/pip install --quiet uv; }
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --no-deps \
		-r requirements.txt -r requirements-dev.txt -e .
	@touch $@

install-gpu: install
	$(UV) pip install --quiet --python $(BIN)/python --no-deps -r requirements-gpu.txt

demo: install
	$(BIN)/cropline demo --workspace demo-workspace

# These follow the manual, open released workspaces, kill runs, start other programs, or train less usual models.
# The longest is first, so that the workers finish together.
SYSTEM := \
	tests/released/test_workspaces.py \
	tests/pipelines/test_faults.py \
	tests/cropline/review/test_review.py \
	tests/pipelines/test_kills_and_devices.py \
	tests/cropline/tuning/test_command.py \
	tests/components/core/report/test_page.py \
	tests/cropline/test_demo.py \
	tests/test_guides.py \
	tests/pipelines/test_small_model.py \
	tests/pipelines/test_copies_and_other_problems.py \
	tests/pipelines/test_dask.py \
	tests/cropline/review/test_page.py \
	tests/test_notebook.py \
	tests/pipelines/test_long_images.py \
	tests/test_examples.py

test: install
	$(BY_FILE) -m 'not long' $(SYSTEM:%=--ignore %)

# CI runs it after `make test`.
test-system: install
	$(BY_FILE) -m 'not long' $(SYSTEM)

# The longest tests, which `make test` and CI leave out. Run them before a release.
test-long: install
	$(BIN)/pytest --numprocesses 2 -m long

# The tests that run no pipeline and train no model.
test-quick: install
	$(BY_FILE) -m 'not slow'

# With a Kubernetes API server, SeaweedFS, PostgreSQL and MariaDB. It and the next need root on Debian, and micromamba.
test-cluster: install
	scripts/cluster_tools.sh
	$(CLUSTER_TESTS) --numprocesses 2 --dist loadfile tests/cluster --ignore tests/cluster/test_containers.py

# It takes about 15 minutes, so CI leaves it out. Run it after a change to docker/, the lock or pipelines/kubeflow/.
test-containers: install
	scripts/cluster_tools.sh
	scripts/container_tools.sh
	$(CLUSTER_TESTS) tests/cluster/test_containers.py

# It runs on the Kubeflow that you name, with an image of this commit.
NAMESPACE ?= kubeflow
test-kubeflow: install
	CROPLINE_TEST_HOST="$(HOST)" CROPLINE_TEST_CONTEXT="$(CONTEXT)" CROPLINE_TEST_IMAGE="$(IMAGE)" \
		CROPLINE_TEST_NAMESPACE="$(NAMESPACE)" $(BIN)/pytest --verbose tests/acceptance

# `make test` runs the same tests on logical CPU devices.
test-gpu: install
	CROPLINE_REAL_GPUS=1 $(BIN)/pytest --capture=no --quiet tests/gpu/test_on_a_gpu.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# BASE is the base image, TARGETS=cpu leaves out the others, and CA is a proxy's certificate bundle.
# For TARGETS=beam with another BASE, give the Dockerfile a BEAM_SDK with the same version of Python.
image:
	$(foreach t,$(TARGETS),$(BUILD) --target $(t) --tag $(call tag,$(t)) . &&) true

push:
	$(foreach t,$(TARGETS),$(ENGINE) push $(call tag,$(t)) &&) true

# PHOTOS is a folder of class folders, such as TensorFlow's flower_photos.
ON_PHOTOS := against_pytorch ingestion new_data label_audit decisions input_pipeline serving \
	fine_tuning tuning
BENCHMARKS := $(ON_PHOTOS) training_loop many_runs many_images many_entries coco_file wide_embeddings
# As in docs/performance.md.
FLAGS_against_pytorch := --parts pytorch updates
FLAGS_decisions := --splits 300
FLAGS_fine_tuning := --images 1000
FLAGS_tuning := --images 400 --minutes 2.5
# Other code or other photos get another folder.
RESULTS := bench-results/$(if $(PHOTOS),$(shell git rev-parse --short HEAD)-$(shell \
	{ git diff HEAD; echo "$(PHOTOS)"; } | cksum | cut -d ' ' -f 1))

# Each benchmark leaves a file, so after an interruption the same command runs only the rest.
bench: install
	@test -n "$(PHOTOS)" || { echo "Give a folder of photos: make bench PHOTOS=flower_photos"; exit 2; }
	$(UV) pip install --quiet --python $(BIN)/python --no-deps cleanlab
	@mkdir -p "$(RESULTS)"
	@$(MAKE) --no-print-directory --jobs=1 --keep-going $(BENCHMARKS:%=$(RESULTS)/%.txt)
	@tail -n +1 "$(RESULTS)"/*.txt

$(RESULTS)/%.txt:
	$(BIN)/python -m benchmarks.$* $(if $(filter $*,$(ON_PHOTOS)),"$(PHOTOS)") $(FLAGS_$*) > $@.part
	@mv $@.part $@

# Kills commands, fills the disk and damages files. It mounts a small disk, so it needs root.
faults: install
	CROPLINE_ALL_FAULTS=1 $(BIN)/pytest --numprocesses 2 tests/pipelines/test_faults.py

# Feeds mutated input to each reader, for so many minutes.
MINUTES ?= 3
fuzz: install
	CROPLINE_FUZZ_MINUTES=$(MINUTES) $(BIN)/pytest --numprocesses 2 tests/test_fuzzed_readers.py

docs: install
	$(BIN)/python -m scripts.reference

# The lock is these files, which name no package index. uv.lock does, and is not kept.
# The small install isn't tied to the processors that TFX has wheels for.
lock:
	$(EXPORT) --no-default-groups > requirements.txt
	$(EXPORT) | grep -vxFf requirements.txt > requirements-dev.txt
	$(EXPORT) --no-default-groups --extra gpu | grep -vxFf requirements.txt > requirements-gpu.txt
	$(EXPORT) --only-group serve | sed -E 's/( ;| and) [(]+platform_machine.*//' > requirements-serve.txt
