# Enables CUDA if a recent enough nvcc is there, and sets halftile_cuda_architectures.
include(CheckLanguage)
include(${CMAKE_CURRENT_LIST_DIR}/CudaArchitectures.cmake)

check_language(CUDA)
find_package(CUDAToolkit 12.6 QUIET)
if(NOT (CMAKE_CUDA_COMPILER AND CUDAToolkit_FOUND))
  message(STATUS "halftile: building without CUDA, as no toolkit of version 12.6 or later was found")
  return()
endif()
enable_language(CUDA)

block(PROPAGATE halftile_cuda_architectures)
  # nvcc is asked, as CMake's own list ends with the toolkits that it knew at its release.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  set(present "")
  if(CMAKE_CUDA_ARCHITECTURES_NATIVE MATCHES "^[0-9]")  # Without a GPU, it holds an error message.
    string(REGEX MATCHALL "[0-9]+" present "${CMAKE_CUDA_ARCHITECTURES_NATIVE}")
  endif()
  _halftile_cuda_architectures(halftile_cuda_architectures
    ASKED ${CMAKE_CUDA_ARCHITECTURES} KNOWN ${known} PRESENT ${present})
  message(STATUS "halftile: building for the CUDA architectures ${halftile_cuda_architectures}")
endblock()
