cmake_minimum_required(VERSION 3.25)
project(halftile VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "2:4-sparse and fused matrix kernels for GPUs and x86")

include(GNUInstallDirs)

option(HALFTILE_CUDA "Build the CUDA back end if nvcc is found" ON)
option(HALFTILE_HIP "Build the AMD back end if a HIP compiler and runtime are found" ON)
option(HALFTILE_CLI "Build the halftile command" ${PROJECT_IS_TOP_LEVEL})
option(HALFTILE_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(HALFTILE_PYTHON "Build the Python package, which needs nanobind" OFF)
option(HALFTILE_FUZZER "Build the checkpoint fuzzer with the tests, which needs clang and AddressSanitizer" OFF)
option(HALFTILE_BENCHMARKS "Build the benchmarks against the vendors' libraries" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")

if(HALFTILE_CUDA)
  include(cmake/Cuda.cmake)
endif()
include(cmake/Kernels.cmake)
_halftile_find_hip()
if(HALFTILE_HIP AND NOT HALFTILE_HIP_CHIPS)
  message(STATUS "halftile: building without HIP, as neither ROCm nor clang++-22 with libamdhip64 was found")
endif()

add_library(halftile_kernel INTERFACE)
add_library(halftile::kernel ALIAS halftile_kernel)
set_target_properties(halftile_kernel PROPERTIES EXPORT_NAME kernel)
target_compile_features(halftile_kernel INTERFACE cxx_std_20)
# CMake learnt the C++20 flag of nvcc only in 3.25.2, just after the version in Debian 12.
target_compile_options(halftile_kernel INTERFACE
  "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-std=c++20;--expt-relaxed-constexpr>")
target_include_directories(halftile_kernel INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

add_subdirectory(src)

# What emulated kernels need: the emulator, which is in the library, and a GPU compiler's view of aliasing.
add_library(halftile_emulator INTERFACE)
add_library(halftile::emulator ALIAS halftile_emulator)
set_target_properties(halftile_emulator PROPERTIES EXPORT_NAME emulator)
target_link_libraries(halftile_emulator INTERFACE halftile::halftile)
target_compile_options(halftile_emulator INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-fno-strict-aliasing>)

if(HALFTILE_CLI)
  add_subdirectory(cli)
endif()
include(cmake/Install.cmake)
if(HALFTILE_PYTHON)
  add_subdirectory(python)
endif()
if(HALFTILE_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
if(HALFTILE_BENCHMARKS)
  add_subdirectory(bench)
endif()
