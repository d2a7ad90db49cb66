add_executable(halftile_bench_cpu implementation.cpp main.cpp quantized.cpp roofline.cpp variants.cpp)
target_compile_options(halftile_bench_cpu PRIVATE -fopenmp)
target_link_libraries(halftile_bench_cpu PRIVATE halftile_bench_report CLI11::CLI11 -fopenmp)

# GGML_ROOT is an installed ggml that was built for this CPU. conda-forge's has no AVX.
if(GGML_ROOT)
  find_package(ggml REQUIRED PATHS ${GGML_ROOT} NO_DEFAULT_PATH)
  target_sources(halftile_bench_cpu PRIVATE ggml.cpp)
  target_compile_definitions(halftile_bench_cpu PRIVATE HALFTILE_WITH_GGML)
  target_link_libraries(halftile_bench_cpu PRIVATE ggml::ggml-base ggml::ggml-cpu)
endif()

if(NOT ONEDNN_ROOT)
  target_sources(halftile_bench_cpu PRIVATE no_peers.cpp)
  return()
endif()

# ONEDNN_ROOT is a conda environment with oneDNN 3 and, if it is to be measured too, OpenBLAS.
find_path(ONEDNN_INCLUDE_DIR dnnl.hpp HINTS ${ONEDNN_ROOT}/include REQUIRED)
find_library(ONEDNN_LIBRARY dnnl HINTS ${ONEDNN_ROOT}/lib REQUIRED)
find_library(OPENBLAS_LIBRARY openblas PATHS ${ONEDNN_ROOT}/lib NO_DEFAULT_PATH)

target_sources(halftile_bench_cpu PRIVATE peers.cpp)
target_include_directories(halftile_bench_cpu SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
# The environment has a newer C++ library and its own OpenMP, which every implementation then shares.
target_link_directories(halftile_bench_cpu PRIVATE ${ONEDNN_ROOT}/lib)
target_link_libraries(halftile_bench_cpu PRIVATE ${ONEDNN_LIBRARY})
if(OPENBLAS_LIBRARY)
  target_compile_definitions(halftile_bench_cpu PRIVATE HALFTILE_WITH_OPENBLAS)
  target_link_libraries(halftile_bench_cpu PRIVATE ${OPENBLAS_LIBRARY})
endif()
