# Each target installs what it lacks, on Debian 12 or Ubuntu 24.04. Elsewhere, use CMake directly.

BUILD ?= build
# Further arguments for CMake, and for a benchmark.
CMAKE_ARGS ?=
BENCH_ARGS ?=

# NVIDIA's installer does not add nvcc to the path.
export PATH := $(PATH):/usr/local/cuda/bin

BUILD_PACKAGES := g++ cmake ninja-build libcli11-dev libgtest-dev nlohmann-json3-dev
# Ubuntu 24.04 has no clang-22, so it builds without HIP and sanitizes with its own clang.
ON_DEBIAN := $(shell grep -x VERSION_CODENAME=bookworm /etc/os-release)
HIP_PACKAGES := $(if $(ON_DEBIAN),clang-22 clang-tools-22 lld-22 llvm-22 libamdhip64-dev python3)
LLVM := $(if $(ON_DEBIAN),22,18)
CLANG_PACKAGES := clang-$(LLVM) llvm-$(LLVM) libclang-rt-$(LLVM)-dev libomp-$(LLVM)-dev
LINT_PACKAGES := git clang-format-14
# On Debian alone. An older clang-tidy also searches the system's headers, and takes several times as long.
TIDY_PACKAGES := clang-tidy-22 clang-tools-22 libomp-22-dev libopenblas-dev

VENV := .cache/venv
# Python compiles a module when it is first imported, and few of PyTorch's ever are.
PIP_INSTALL := $(VENV)/bin/pip install --quiet --no-compile
WITH_PYTHON := -DHALFTILE_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(VENV)/bin/python
ORACLE := $(CURDIR)/.cache/compressed-tensors
ASCEND_COMPILER := $(CURDIR)/.cache/ascendnpu-ir
ONEDNN_ROOT ?= $(CURDIR)/.cache/onednn
CUSPARSELT_ROOT ?= $(CURDIR)/.cache/cusparselt/nvidia/cusparselt
# Linting the benchmarks needs only the peers' headers.
ONEDNN_HEADERS := $(CURDIR)/.cache/onednn-headers
LINTED_CUSPARSELT := $(if $(shell PATH="$(PATH)" command -v nvcc),$(CUSPARSELT_ROOT))

SOURCES := git ls-files -z --cached --others --exclude-standard
CXX_SOURCES := $(SOURCES) '*.cpp' '*.hpp' '*.cu' '*.cuh'
CONFIGURE := cmake -G Ninja --log-level=NOTICE $(CMAKE_ARGS)
CPU_ONLY := -DHALFTILE_CUDA=OFF -DHALFTILE_HIP=OFF
FOR_SANITIZERS := $(CPU_ONLY) -DCMAKE_CXX_COMPILER=clang++-$(LLVM) \
  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG='-O1 -g1'
FUZZ_SECONDS ?= 1200
CTEST := ctest --parallel 2 --output-on-failure --no-tests=error

# The tests' build has one AMD chip, unless the machine has an AMD GPU to run them on.
ALL_HIP_CHIPS := gfx908;gfx90a;gfx942;gfx950
HIP_CHIPS ?= $(if $(wildcard /dev/kfd),$(ALL_HIP_CHIPS),gfx942)
GPU_OPTIONS := $(shell PATH="$(PATH)" scripts/gpu-options)
DEMO := matmul 4096 16 4096 --sparse

.PHONY: demo demo-cpu demo-gpu test test-build test-cpp test-python check-release test-hip-chips test-newest test-wheel
.PHONY: test-ascend-compiler sanitize sanitize-build sanitize-threads fuzz aarch64
.PHONY: lint lint-style lint-tidy record-tidy format bench bench-arrays bench-cpu bench-cuda plot
.PHONY: packages ci-packages clang-packages hip-packages lint-packages
.NOTPARALLEL:

demo: demo-$(if $(GPU_OPTIONS),gpu,cpu)

# It shares its objects with `make test`.
demo-cpu: packages
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) --target halftile_cli_cpu
	$(BUILD)/bin/halftile-cpu $(DEMO)

# In a folder of its own, as the tests are built for other GPUs too.
demo-gpu: packages $(if $(findstring HIP=ON,$(GPU_OPTIONS)),hip-packages)
	$(CONFIGURE) -B $(BUILD)-demo -DHALFTILE_TESTS=OFF $(GPU_OPTIONS)
	cmake --build $(BUILD)-demo
	$(BUILD)-demo/bin/halftile $(DEMO)

test: test-cpp test-python

test-build: packages hip-packages $(VENV)/ready-for-pytest
	$(CONFIGURE) -B $(BUILD) $(WITH_PYTHON) -DHALFTILE_HIP_ARCHITECTURES='$(HIP_CHIPS)' $(CMAKE_ARGS)
	cmake --build $(BUILD)
	cmake --install $(BUILD) --component python --prefix $(BUILD)/site >/dev/null

test-cpp: test-build
	$(CTEST) --test-dir $(BUILD)

test-python: test-build
	PYTHONPATH=$(abspath $(BUILD))/site HALFTILE_TEST_ORACLE=$(ORACLE) $(VENV)/bin/pytest --quiet

# What .ci/run leaves out.
check-release: test-ascend-compiler test-hip-chips test-wheel sanitize-threads aarch64 test-newest
	$(MAKE) lint-tidy TIDY_ARGS=--all

# Huawei's own compiler makes products, and the Ascend emulator runs them. It writes the IR of LLVM 19.
test-ascend-compiler: packages $(VENV)/ready-for-pytest $(ASCEND_COMPILER)
	@scripts/install-packages mlir-19-tools llvm-19
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) --target halftile_ascend_instructions
	$(VENV)/bin/python tests/ascend/compiler/check.py $(ASCEND_COMPILER)/ascendnpuir /usr/lib/llvm-19/bin \
	  $(BUILD)/lib/libhalftile_ascend_instructions.so

# The kernels and the examples for every AMD chip, and the check of their machine code.
test-hip-chips: packages hip-packages
	$(CONFIGURE) -B $(BUILD)-hip -DHALFTILE_CUDA=OFF -DHALFTILE_HIP_ARCHITECTURES='$(ALL_HIP_CHIPS)'
	cmake --build $(BUILD)-hip --target halftile_hip_kernels examples/all
	$(CTEST) --test-dir $(BUILD)-hip --tests-regex hip_code

# The Python tests again, on the latest releases of PyTorch, transformers and their companions.
test-newest: test-build
	python3 -m venv $(VENV)-newest
	$(VENV)-newest/bin/pip install --quiet --upgrade compressed-tensors ml_dtypes peft pytest torch transformers
	PYTHONPATH=$(abspath $(BUILD))/site $(VENV)-newest/bin/pytest --quiet

# Without the GPU back ends, which take most of the time to build.
test-wheel: packages $(VENV)/ready-for-pytest
	CMAKE_ARGS='$(CPU_ONLY)' scripts/test-wheel $(VENV)/bin/python

# The large tests need gigabytes, or limit memory to less than AddressSanitizer itself maps.
sanitize: sanitize-build
	HALFTILE_TEST_SAMPLE=100 LSAN_OPTIONS=suppressions=$(CURDIR)/tests/support/leaks.supp \
	  $(CTEST) --test-dir $(BUILD)-sanitize --exclude-regex _large

sanitize-build: packages clang-packages
	$(CONFIGURE) -B $(BUILD)-sanitize $(FOR_SANITIZERS) -DHALFTILE_FUZZER=ON \
	  -DCMAKE_CXX_FLAGS='-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS'
	cmake --build $(BUILD)-sanitize

# An input that fails is saved in the folder where this runs.
fuzz: sanitize-build
	cd $(BUILD)-sanitize/tests/fuzz && TMPDIR=/dev/shm ../../bin/halftile_checkpoint_fuzzer corpus \
	  -dict=checkpoint.dict -timeout=20 -max_total_time=$(FUZZ_SECONDS)

# LLVM's OpenMP runtime is not instrumented; Archer tells ThreadSanitizer of its barriers.
sanitize-threads: packages clang-packages
	$(CONFIGURE) -B $(BUILD)-threads $(FOR_SANITIZERS) -DCMAKE_CXX_FLAGS=-fsanitize=thread
	cmake --build $(BUILD)-threads --target halftile_concurrency_test
	TSAN_OPTIONS=ignore_noninstrumented_modules=1 OMP_TOOL_LIBRARIES=/usr/lib/llvm-$(LLVM)/lib/libarcher.so \
	  $(CTEST) --test-dir $(BUILD)-threads --tests-regex concurrency

# The library is compiled and linked, but not run.
aarch64: packages
	@scripts/install-packages g++-aarch64-linux-gnu
	$(CONFIGURE) -B $(BUILD)-aarch64 $(CPU_ONLY) -DHALFTILE_CLI=OFF -DHALFTILE_TESTS=OFF \
	  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
	  -DCMAKE_CXX_FLAGS_RELEASE=-O0 -DCMAKE_SHARED_LINKER_FLAGS=-Wl,--no-undefined
	cmake --build $(BUILD)-aarch64

lint: lint-style lint-tidy

lint-style: lint-packages $(VENV)/ready-for-pytest
	$(CXX_SOURCES) | xargs -0 clang-format-14 --dry-run --Werror
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(SOURCES) '*.py' ':!:tests' | xargs -0 $(VENV)/bin/mypy

lint-tidy: packages hip-packages $(VENV)/ready-for-pytest $(ONEDNN_HEADERS) $(LINTED_CUSPARSELT)
	@scripts/install-packages $(TIDY_PACKAGES)
	$(CONFIGURE) -B $(BUILD)-lint -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DHALFTILE_UNITY=OFF -DHALFTILE_BENCHMARKS=ON \
	  -DONEDNN_ROOT=$(ONEDNN_HEADERS) -DONEDNN_LIBRARY=dnnl -DOPENBLAS_LIBRARY=openblas \
	  -DCUSPARSELT_ROOT=$(LINTED_CUSPARSELT) $(WITH_PYTHON)
	$(VENV)/bin/python scripts/tidy.py $(BUILD)-lint $(TIDY_ARGS)

# Commit the record that this writes, so that later runs skip the sources that have not changed.
record-tidy:
	$(MAKE) lint-tidy TIDY_ARGS=--record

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

# All that .ci/run needs, with one call of apt.
ci-packages:
	@scripts/install-packages $(BUILD_PACKAGES) $(HIP_PACKAGES) $(CLANG_PACKAGES) $(LINT_PACKAGES) $(TIDY_PACKAGES) \
	  python3-venv python3-dev
	$(MAKE) $(VENV)/ready-for-pytest $(ONEDNN_HEADERS) $(LINTED_CUSPARSELT)

clang-packages:
	@scripts/install-packages $(CLANG_PACKAGES)

hip-packages:
	@scripts/install-packages $(HIP_PACKAGES)

lint-packages:
	@scripts/install-packages $(LINT_PACKAGES)

$(VENV)/ready: requirements-dev.txt
	@scripts/install-packages python3-venv
	python3 -m venv $(VENV)
	$(PIP_INSTALL) --requirement $<
	touch $@

$(VENV)/ready-for-pytest: tests/python/requirements.txt tests/python/requirements-oracle.txt $(VENV)/ready
	@scripts/install-packages python3-dev
	$(PIP_INSTALL) --requirement $<
	$(PIP_INSTALL) --requirement $(word 2,$^) --no-deps --upgrade --target $(ORACLE)
	touch $@

$(CUSPARSELT_ROOT): | $(VENV)/ready
	$(PIP_INSTALL) --no-deps --target .cache/cusparselt nvidia-cusparselt-cu13==0.8.0

$(ASCEND_COMPILER): | $(VENV)/ready
	$(PIP_INSTALL) --no-deps --target $@ ascendnpu-ir==1.2.0

$(ONEDNN_HEADERS): | $(VENV)/ready
	$(PIP_INSTALL) --no-deps --ignore-installed --prefix $@ onednn-devel==2026.1.0

# Debian's oneDNN is too old, so this target alone needs micromamba.
$(ONEDNN_ROOT):
	micromamba create --yes --quiet --prefix $@ --channel conda-forge 'onednn=3.*=omp*' 'libopenblas=*=*openmp*' openblas

include tools/tuning/tuning.mk
