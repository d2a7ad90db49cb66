# Enables CUDA if a recent enough nvcc is there.
include(CheckLanguage)
check_language(CUDA)
find_package(CUDAToolkit 12.6 QUIET)
if(CMAKE_CUDA_COMPILER AND CUDAToolkit_FOUND)
  enable_language(CUDA)
else()
  message(STATUS "halftile: building without CUDA, as no toolkit of version 12.6 or later was found")
endif()
