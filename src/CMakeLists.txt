add_library(halftile SHARED
  api/arguments.cpp
  api/array_arguments.cpp
  api/buffer.cpp
  api/bytes.cpp
  api/device.cpp
  api/matmul.cpp
  api/names.cpp
  api/reduce.cpp
  api/sparse.cpp
  api/targets.cpp
  core/backend.cpp
  core/multiplier.cpp
  host/cpu_quota.cpp
  host/runtime.cpp
  host/team.cpp)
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
add_subdirectory(gpu)
