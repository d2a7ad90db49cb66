if(NOT CMAKE_CUDA_COMPILER_LOADED)
  message(FATAL_ERROR "The GPU benchmark needs the CUDA back end")
endif()

# `make bench-cuda` unpacks NVIDIA's wheel, which has no unversioned name for the library.
find_path(CUSPARSELT_INCLUDE_DIR cusparseLt.h HINTS ${CUSPARSELT_ROOT}/include REQUIRED)
find_library(CUSPARSELT_LIBRARY NAMES cusparseLt libcusparseLt.so.0 HINTS ${CUSPARSELT_ROOT}/lib REQUIRED)

add_executable(halftile_bench_cuda
  compare.cpp
  cublaslt.cpp
  cusparselt.cpp
  implementation.cpp
  kernels.cu
  main.cpp
  sweep.cpp
  workload.cpp)
set_target_properties(halftile_bench_cuda PROPERTIES CUDA_ARCHITECTURES "80;90-real")
target_include_directories(halftile_bench_cuda SYSTEM PRIVATE ${CUSPARSELT_INCLUDE_DIR})
target_link_libraries(halftile_bench_cuda PRIVATE
  halftile_bench_report CLI11::CLI11 CUDA::cublasLt CUDA::cudart_static ${CUSPARSELT_LIBRARY})
