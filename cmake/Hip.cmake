# HIP through clang itself: CMake's HIP language does not find Debian's packages.
set(HALFTILE_HIP_ARCHITECTURES gfx908 gfx90a gfx942 gfx950 CACHE STRING "The AMD chips to build for")

# Sets HALFTILE_HIP_CHIPS to those of the architectures that can be built here: none if HIP is absent or turned off.
function(_halftile_find_hip)
  set(HALFTILE_HIP_CHIPS "" PARENT_SCOPE)
  if(DEFINED HALFTILE_HIP AND NOT HALFTILE_HIP)
    return()
  endif()
  set(rocm $ENV{ROCM_PATH} /opt/rocm)
  find_program(HALFTILE_HIP_COMPILER NAMES amdclang++ clang++-22 HINTS ${rocm} PATH_SUFFIXES bin)
  find_path(HALFTILE_HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS ${rocm} PATH_SUFFIXES include)
  find_library(HALFTILE_HIP_LIBRARY amdhip64 HINTS ${rocm} PATH_SUFFIXES lib)
  if(NOT (HALFTILE_HIP_COMPILER AND HALFTILE_HIP_INCLUDE_DIR AND HALFTILE_HIP_LIBRARY))
    return()
  endif()
  execute_process(COMMAND ${HALFTILE_HIP_COMPILER} --target=amdgcn-amd-amdhsa -nogpulib --print-supported-cpus
    OUTPUT_VARIABLE known ERROR_VARIABLE known)
  foreach(chip IN LISTS HALFTILE_HIP_ARCHITECTURES)
    if(known MATCHES "\t${chip}\n")
      list(APPEND HALFTILE_HIP_CHIPS ${chip})
    endif()
  endforeach()
  set(HALFTILE_HIP_CHIPS "${HALFTILE_HIP_CHIPS}" PARENT_SCOPE)
endfunction()

# Compiles a source with a CMake target's include directories and definitions, and the further arguments as flags.
# Kernels use no device header or library of ROCm's, and every runtime from 5 on loads code objects of version 4.
# clang's own <new> and <algorithm> rely on the two headers that are included first.
function(_halftile_compile_hip target source output)
  set(includes "$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>")
  set(definitions "$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>")
  set(hip_include "")
  if(NOT HALFTILE_HIP_INCLUDE_DIR IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
    set(hip_include -isystem ${HALFTILE_HIP_INCLUDE_DIR})
  endif()
  cmake_path(GET output PARENT_PATH directory)
  cmake_path(GET output FILENAME name)
  add_custom_command(OUTPUT "${output}"
    COMMAND ${CMAKE_COMMAND} -E make_directory "${directory}"
    COMMAND ${HALFTILE_HIP_COMPILER} -x hip -std=c++20 -O3 -fPIC -nogpuinc -nogpulib -mcode-object-version=4
      -include stdlib.h -include hip/hip_runtime_api.h -D__HIP_PLATFORM_AMD__ ${hip_include} "$<$<BOOL:${includes}>:-I$<JOIN:${includes},;-I>>"
      "$<$<BOOL:${definitions}>:-D$<JOIN:${definitions},;-D>>" ${ARGN} -c "${source}" -o "${output}"
      -Xclang -dependency-file -Xclang "${output}.d" -Xclang -MT -Xclang "${output}"  # -MD skips device-only builds.
    DEPENDS "${source}"
    DEPFILE "${output}.d"
    COMMENT "Building HIP object ${name}"
    COMMAND_EXPAND_LISTS VERBATIM)
endfunction()
