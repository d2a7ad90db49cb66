add_library(halftile SHARED
  arguments.cpp
  array_arguments.cpp
  backend.cpp
  buffer.cpp
  device.cpp
  host_runtime.cpp
  matmul.cpp
  names.cpp
  packed.cpp
  reduce.cpp
  sparse.cpp)
add_library(halftile::halftile ALIAS halftile)
target_link_libraries(halftile PUBLIC halftile::kernel)
# Private headers are open to the command line, tests and benchmarks, but are not installed.
target_include_directories(halftile PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)

add_subdirectory(checkpoint)
add_subdirectory(cpu)
add_subdirectory(emulator)
add_subdirectory(measure)
add_subdirectory(gpu)
