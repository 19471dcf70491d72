# Every target uses the torch of PYTHON, and installs what is missing into a virtual environment.
PYTHON ?= python3
BUILD ?= build
JOBS ?= $(shell nproc)
# More options for CMake, such as -DLOSSOPS_CUDA=OFF.
CMAKE_ARGS ?=
# More options for the demo, pytest or the benchmarks.
ARGS ?=
# From version 21, clang-tidy skips torch's headers, which makes it several times faster.
RUN_CLANG_TIDY ?= $(lastword run-clang-tidy $(sort $(wildcard /usr/bin/run-clang-tidy-2?)))

.PHONY: build wheel demo test test-all test-packaging test-wheel bench sanitize wrappers lint clean
.NOTPARALLEL:

ifneq ($(MAKECMDGOALS),clean)
goals := $(patsubst wrappers,lint,$(patsubst sanitize,test,$(MAKECMDGOALS:test-%=test)))
groups := build $(filter demo test bench lint,$(goals))
groups += $(if $(filter test test-all bench,$(MAKECMDGOALS)),peers)
groups += $(if $(filter wheel test-wheel test-all,$(MAKECMDGOALS)),wheel)
python := $(shell $(PYTHON) scripts/prepare_python.py $(BUILD) $(groups))
$(if $(python),,$(error Could not prepare a Python environment from $(PYTHON)))
export PATH := $(dir $(python)):$(PATH)
endif

# Packages are installed without bytecode. Unless Python may cache it, every process compiles torch.
unexport PYTHONDONTWRITEBYTECODE
export CMAKE_GENERATOR ?= Ninja
export LOSSOPS_LIBRARY := $(abspath $(BUILD))/liblossops.so
export PYTHONPATH := $(CURDIR)/python_shim$(if $(PYTHONPATH),:$(PYTHONPATH))

# Through env, because make looks plain commands up in the PATH that it started with.
configure := env cmake -S . -DPython_EXECUTABLE=$(python) $(CMAKE_ARGS)
compile := env cmake --build $(BUILD) --parallel $(JOBS)

# The headers of the linear losses' tuned path. CMake looks here, and goes on without them.
cutlass := $(BUILD)/cutlass
$(cutlass):
	-$(python) -m pip install --quiet --retries 1 --no-deps --target $@ -r requirements/cutlass.txt

build: | $(cutlass)
	$(configure) -B $(BUILD)
	$(compile) --target lossops

wheel: | $(cutlass)
	$(python) scripts/build_wheel.py --build $(BUILD)/wheel --cutlass $(cutlass) --jobs $(JOBS)

demo: | $(cutlass)
	$(configure) -B $(BUILD) -DLOSSOPS_BUILD_EXAMPLES=ON
	$(compile) --target lossops_train
	$(python) -m export_examples.demo --output $(BUILD)/demo $(ARGS)

test: | $(cutlass)
	$(configure) -B $(BUILD) -DLOSSOPS_BUILD_EXAMPLES=ON -DLOSSOPS_BUILD_TESTS=ON
	$(compile)
	env ctest --test-dir $(BUILD) --output-on-failure --parallel $(JOBS)
	$(python) -m pytest --numprocesses $(JOBS) --maxprocesses 8 --dist loadgroup $(tier) $(ARGS)

# The tests marked `slow` too, and then the packaging routes and the prebuilt wheel.
test-all: tier := -m "not rebuild and not wheel"
test-all: test test-packaging test-wheel

test-packaging: build
	$(python) -m pytest tests/deploy -m rebuild $(ARGS)

test-wheel: build wheel
	$(python) -m pytest tests/deploy -m wheel $(ARGS)

bench: build
	$(python) -m benchmarks $(ARGS)

sanitize: build
	PYTHON=$(python) scripts/sanitize.sh $(ARGS)

# Rewrites the Python and C++ functions and modules from ops/**/op.cpp.
wrappers:
	$(python) scripts/generate_wrappers.py

lint:
	$(python) scripts/generate_wrappers.py --check
	$(python) scripts/check_includes.py
	$(python) -m ruff check
	$(python) -m ruff format --check
	$(python) -m mypy
	git ls-files '*.h' '*.cpp' '*.cuh' '*.cu' | xargs clang-format --dry-run --Werror
	$(configure) -B $(BUILD)/lint -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DLOSSOPS_CUTLASS=OFF \
	    $(foreach kind,TESTS EXAMPLES BENCHMARKS,-DLOSSOPS_BUILD_$(kind)=ON)
	$(RUN_CLANG_TIDY) -quiet -j $(JOBS) -p $(BUILD)/lint -config "$$(cat .clang-tidy)" '\.c(pp|xx)$$'

clean:
	rm -rf $(BUILD) build-wheel
