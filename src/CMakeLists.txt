add_library(halftile SHARED
  arguments.cpp
  array_arguments.cpp
  backend.cpp
  buffer.cpp
  cpu_quota.cpp
  device.cpp
  host_runtime.cpp
  matmul.cpp
  names.cpp
  packed.cpp
  reduce.cpp
  sparse.cpp
  team.cpp)
add_library(halftile::halftile ALIAS halftile)
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(halftile PUBLIC halftile::kernel PRIVATE OpenMP::OpenMP_CXX)
target_include_directories(halftile PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})

# The library with its private headers, for its modules, the command line, tests and benchmarks.
add_library(halftile_internal INTERFACE)
target_link_libraries(halftile_internal INTERFACE halftile)
target_include_directories(halftile_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})

add_subdirectory(checkpoint)
add_subdirectory(cpu)
add_subdirectory(emulator)
add_subdirectory(measure)
add_subdirectory(gpu)
