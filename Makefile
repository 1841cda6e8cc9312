PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LAYERS := app workers pipeline model

# Passed on as typed, through the environment: a camera's password may hold $, & or quotes.
unexport VIDEO MODEL
export DEMO_VIDEO := $(value VIDEO)
export DEMO_MODEL := $(value MODEL)

.PHONY: demo install test test-long test-install soak lint bench bench-wide bench-service bench-api bench-cluster bench-training bench-learning bench-tracking accuracy gpu

demo: install
	@$(BIN)/tinywatch demo --video="$$DEMO_VIDEO" --model="$$DEMO_MODEL"

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

test: install
	$(BIN)/python -m tests.programs
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup -m "not long"

test-long: install
	$(BIN)/python -m tests.programs
	$(BIN)/python -m pytest -m long

# Each way installs some 6 GB into a temporary folder.
test-install: install
	$(BIN)/python -m tests.install wheel $(OPTIONS)
	$(BIN)/python -m tests.install git $(OPTIONS)
	$(BIN)/python -m tests.install oldest $(OPTIONS)

soak: install
	$(BIN)/python -m tests.programs
	$(BIN)/python -m tests.soak $(OPTIONS)

# mypy, import-linter and editors cannot follow the mapping of folders in pyproject.toml.
build/links/tinywatch:
	mkdir -p $@
	for layer in $(LAYERS); do ln -s ../../../$$layer $@/$$layer; done

lint: install build/links/tinywatch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/links $(BIN)/lint-imports --no-cache

# Each peer has an environment of its own.
TORCH := torch==2.14.1 torchvision==0.29.1
loop_PACKAGES := opencv-python-headless==5.1.0.95 onnxruntime==1.32.0
roboflow_PACKAGES := $(TORCH) inference==1.8.3
ultralytics_PACKAGES := $(TORCH) ultralytics==8.4.190 openvino==2026.5.1 nncf==3.5.0
PEERS := $(foreach one,loop roboflow ultralytics,build/peers/$(one)/installed)

build/peers/%/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $($*_PACKAGES)
	touch $@

bench: install $(PEERS)
	@$(BIN)/python -m tests.programs
	@$(BIN)/python -m benchmarks.peers "$$DEMO_VIDEO" "$$DEMO_MODEL" $(OPTIONS)
	@$(BIN)/python -m benchmarks.pipeline "$$DEMO_VIDEO" "$$DEMO_MODEL"

bench-wide: install
	@$(BIN)/python -m tests.programs
	@$(BIN)/python -m benchmarks.wide "$$TINYWATCH_TEST_DATA" "$$DEMO_MODEL"

bench-service: install
	@$(BIN)/python -m tests.programs
	@$(BIN)/python -m benchmarks.cameras "$$DEMO_VIDEO" "$$DEMO_MODEL"
	@$(BIN)/python -m benchmarks.leaks "$$DEMO_VIDEO" "$$DEMO_MODEL"
	@$(BIN)/python -m benchmarks.client "$$DEMO_MODEL"

bench-api: install
	@$(BIN)/python -m tests.programs
	@$(BIN)/python -m benchmarks.api "$$DEMO_VIDEO" "$$DEMO_MODEL"

bench-cluster: install
	@$(BIN)/python -m tests.programs
	@$(BIN)/python -m benchmarks.cluster
	@$(BIN)/python -m benchmarks.sizing "$$DEMO_VIDEO" "$$DEMO_MODEL"

bench-training: install
	$(BIN)/python -m benchmarks.training "$$TINYWATCH_TEST_DATA/bccd"

bench-learning: install
	@$(BIN)/python -m tests.programs
	$(BIN)/python -m benchmarks.learning "$$TINYWATCH_TEST_DATA"
	$(BIN)/python -m benchmarks.live_learning "$$TINYWATCH_TEST_DATA"

# The peer and the evaluator bring OpenCV, so they get an environment of their own.
build/trackers:
	$(PYTHON) -m venv $@.part
	$@.part/bin/pip install --quiet trackers==2.6.1 trackeval==1.3.0
	mv $@.part $@

bench-tracking: install build/trackers
	@$(BIN)/python -m tests.programs
	@$(BIN)/python -m benchmarks.tracking "$$TINYWATCH_TEST_DATA" build/trackers/bin/python
	@$(BIN)/python -m benchmarks.rules "$$DEMO_VIDEO" "$$DEMO_MODEL"

accuracy: install
	$(BIN)/python -m benchmarks.accuracy "$$TINYWATCH_TEST_DATA"
	$(BIN)/python -m benchmarks.ablation "$$TINYWATCH_TEST_DATA/scenes/pets09-s2l1.mp4"

# Installs nothing, so that it also runs on a GPU host that has neither Ray nor Redis.
GPU_PYTHON := $(or $(wildcard $(BIN)/python),$(PYTHON))
gpu: build/links/tinywatch
	PYTHONPATH=build/links $(GPU_PYTHON) -m pytest tests/gpu
	PYTHONPATH=build/links $(GPU_PYTHON) -m benchmarks.gpu
