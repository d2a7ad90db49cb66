# Each target installs what it lacks, on Debian 12 or Ubuntu 24.04. Elsewhere, use CMake directly.

BUILD ?= build
# Further arguments for CMake, and for a benchmark.
CMAKE_ARGS ?=
BENCH_ARGS ?=

# NVIDIA's installer does not add nvcc to the path.
export PATH := $(PATH):/usr/local/cuda/bin

BUILD_PACKAGES := g++ cmake ninja-build libcli11-dev libgtest-dev nlohmann-json3-dev
# Ubuntu 24.04 has no clang-22, and builds without HIP.
HIP_PACKAGES := $(if $(shell grep -x VERSION_CODENAME=bookworm /etc/os-release), \
  clang-22 clang-tools-22 lld-22 llvm-22 libamdhip64-dev python3)
LINT_PACKAGES := git clang-format-14
# On Debian alone. An older clang-tidy also searches the system's headers, and takes several times as long.
TIDY_PACKAGES := clang-tidy-22 libomp-22-dev libopenblas-dev

VENV := .cache/venv
WITH_PYTHON := -DHALFTILE_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(VENV)/bin/python
ORACLE := $(CURDIR)/.cache/compressed-tensors
ONEDNN_ROOT ?= $(CURDIR)/.cache/onednn
CUSPARSELT_ROOT ?= $(CURDIR)/.cache/cusparselt/nvidia/cusparselt
# Linting the benchmarks needs only the peers' headers.
ONEDNN_HEADERS := $(CURDIR)/.cache/onednn-headers
LINTED_CUSPARSELT := $(if $(shell PATH="$(PATH)" command -v nvcc),$(CUSPARSELT_ROOT))

SOURCES := git ls-files -z --cached --others --exclude-standard
CXX_SOURCES := $(SOURCES) '*.cpp' '*.hpp' '*.cu' '*.cuh'
CONFIGURE := cmake -G Ninja --log-level=NOTICE $(CMAKE_ARGS)
CTEST := ctest --parallel 2 --output-on-failure --no-tests=error

.PHONY: demo test test-wheel sanitize lint lint-style lint-tidy format bench bench-arrays bench-cpu bench-cuda plot
.PHONY: packages hip-packages lint-packages
.NOTPARALLEL:

# With an AMD GPU, the command needs the HIP modules too.
demo: packages $(if $(wildcard /dev/kfd),hip-packages)
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) --target halftile_cli $(if $(wildcard /dev/kfd),all)
	$(BUILD)/bin/halftile matmul 4096 16 4096 --sparse

test: packages hip-packages $(VENV)/ready-for-pytest
	$(CONFIGURE) -B $(BUILD) $(WITH_PYTHON)
	cmake --build $(BUILD)
	$(CTEST) --test-dir $(BUILD)
	cmake --install $(BUILD) --component python --prefix $(BUILD)/site >/dev/null
	PYTHONPATH=$(abspath $(BUILD))/site HALFTILE_TEST_ORACLE=$(ORACLE) $(VENV)/bin/pytest --quiet

# Without the GPU back ends, which take most of the time to build.
test-wheel: packages $(VENV)/ready-for-pytest
	CMAKE_ARGS='-DHALFTILE_CUDA=OFF -DHALFTILE_HIP=OFF' scripts/test-wheel $(VENV)/bin/python

# The large tests need gigabytes, or limit memory to less than AddressSanitizer itself maps.
sanitize: packages
	$(CONFIGURE) -B $(BUILD)-sanitize -DHALFTILE_CUDA=OFF -DHALFTILE_HIP=OFF \
	  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG='-O1 -g1' \
	  -DCMAKE_CXX_FLAGS='-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS'
	cmake --build $(BUILD)-sanitize
	HALFTILE_TEST_SAMPLE=100 $(CTEST) --test-dir $(BUILD)-sanitize --exclude-regex _large

lint: lint-style lint-tidy

lint-style: lint-packages $(VENV)/ready-for-pytest
	$(CXX_SOURCES) | xargs -0 clang-format-14 --dry-run --Werror
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(SOURCES) '*.py' ':!:tests' | xargs -0 $(VENV)/bin/mypy

lint-tidy: packages hip-packages $(VENV)/ready-for-pytest $(ONEDNN_HEADERS) $(LINTED_CUSPARSELT)
	@scripts/install-packages $(TIDY_PACKAGES)
	$(CONFIGURE) -B $(BUILD)-lint -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DHALFTILE_BENCHMARKS=ON \
	  -DONEDNN_ROOT=$(ONEDNN_HEADERS) -DONEDNN_LIBRARY=dnnl -DOPENBLAS_LIBRARY=openblas \
	  -DCUSPARSELT_ROOT=$(LINTED_CUSPARSELT) $(WITH_PYTHON)
	run-clang-tidy-22 -quiet -p $(BUILD)-lint -config-file=.clang-tidy '^(?!.*/site-packages/).*\.cpp$$'

format: lint-packages $(VENV)/ready
	$(CXX_SOURCES) | xargs -0 clang-format-14 -i
	$(VENV)/bin/ruff format

# The benchmark of the best device.
bench: bench-$(if $(wildcard /dev/nvidiactl),cuda,cpu)

bench-cpu: packages $(ONEDNN_ROOT)
	$(CONFIGURE) -B $(BUILD) -DHALFTILE_BENCHMARKS=ON -DONEDNN_ROOT=$(ONEDNN_ROOT)
	cmake --build $(BUILD) --target halftile_bench_cpu
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BUILD)/bin/halftile_bench_cpu --json $(BUILD)/cpu.json $(BENCH_ARGS)

# Reductions and packed math. BENCH_ARGS='--device cuda' runs them on a GPU.
bench-arrays: packages
	@scripts/install-packages libx264-dev
	$(CONFIGURE) -B $(BUILD) -DHALFTILE_BENCHMARKS=ON
	cmake --build $(BUILD) --target halftile_bench_arrays
	$(BUILD)/bin/halftile_bench_arrays --json $(BUILD)/arrays.json $(BENCH_ARGS)

bench-cuda: packages $(CUSPARSELT_ROOT)
	$(CONFIGURE) -B $(BUILD) -DHALFTILE_BENCHMARKS=ON -DCUSPARSELT_ROOT=$(CUSPARSELT_ROOT)
	cmake --build $(BUILD) --target halftile_bench_cuda
	$(BUILD)/bin/halftile_bench_cuda --json $(BUILD)/cuda.json $(BENCH_ARGS)

plot: $(VENV)/ready
	$(VENV)/bin/python bench/plot.py $(wildcard $(BUILD)/cpu.json $(BUILD)/cuda.json) --output $(BUILD)/speedup.svg

packages:
	@scripts/install-packages $(BUILD_PACKAGES)

hip-packages:
	@scripts/install-packages $(HIP_PACKAGES)

lint-packages:
	@scripts/install-packages $(LINT_PACKAGES)

$(VENV)/ready: requirements-dev.txt
	@scripts/install-packages python3-venv
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@

$(VENV)/ready-for-pytest: tests/python/requirements.txt tests/python/requirements-oracle.txt $(VENV)/ready
	@scripts/install-packages python3-dev
	$(VENV)/bin/pip install --quiet --requirement $<
	$(VENV)/bin/pip install --quiet --requirement $(word 2,$^) --no-deps --upgrade --target $(ORACLE)
	touch $@

$(CUSPARSELT_ROOT): | $(VENV)/ready
	$(VENV)/bin/pip install --quiet --no-deps --target .cache/cusparselt nvidia-cusparselt-cu13==0.8.0

$(ONEDNN_HEADERS): | $(VENV)/ready
	$(VENV)/bin/pip install --quiet --no-deps --ignore-installed --prefix $@ onednn-devel==2026.1.0

# Debian's oneDNN is too old, so this target alone needs micromamba.
$(ONEDNN_ROOT):
	micromamba create --yes --quiet --prefix $@ --channel conda-forge 'onednn=3.*=omp*' 'libopenblas=*=*openmp*' openblas
