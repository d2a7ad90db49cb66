include(${PROJECT_SOURCE_DIR}/cmake/Library.cmake)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(halftile_private_headers INTERFACE)
target_link_libraries(halftile_private_headers INTERFACE halftile::kernel)
target_include_directories(halftile_private_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})

add_library(halftile SHARED)
add_library(halftile::halftile ALIAS halftile)
target_link_libraries(halftile PUBLIC halftile::kernel)
halftile_limit_exports(halftile ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# The names of the kernels' templates would be a fifth of the file. RelWithDebInfo keeps them, for a profiler.
target_link_options(halftile PRIVATE $<$<CONFIG:Release>:LINKER:--strip-all>)
# A minor release may add members to the public structs. There is no VERSION, so that the file itself has the soname:
# a wheel cannot hold symbolic links.
set_target_properties(halftile PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# For the tests, tools and benchmarks, which use private symbols. A program links this or `halftile`, never both.
add_library(halftile_internal STATIC EXCLUDE_FROM_ALL)
target_link_libraries(halftile_internal PUBLIC halftile_private_headers)

halftile_add_part(halftile_api
  api/arguments.cpp
  api/array_arguments.cpp
  api/batch.cpp
  api/buffer.cpp
  api/bytes.cpp
  api/layer.cpp
  api/matmul.cpp
  api/prepack.cpp
  api/quantize.cpp
  api/quantized_arguments.cpp
  api/reduce.cpp
  api/sparse.cpp
  api/stack.cpp
  api/targets.cpp
  api/timing.cpp
  api/weights.cpp)

# The list of back ends. Each GPU back end that is built adds its definition to this part.
halftile_add_part(halftile_devices api/device.cpp)

# Stateless, so that the HIP modules can have their own copy.
halftile_add_part(halftile_core api/names.cpp core/backend.cpp core/multiplier.cpp)

halftile_add_part(halftile_host host/cpu_quota.cpp host/runtime.cpp host/team.cpp)
target_link_libraries(halftile_host PRIVATE OpenMP::OpenMP_CXX)
halftile_link_privately(OpenMP::OpenMP_CXX)

add_subdirectory(ascend)
add_subdirectory(checkpoint)
add_subdirectory(cpu)
add_subdirectory(gpu)

# The same objects without the GPU back ends and the emulator, for `make demo` on a machine with no GPU.
add_library(halftile_cpu_only STATIC EXCLUDE_FROM_ALL api/device.cpp)
foreach(part api core host checkpoint_objects cpu cpu_kernels)
  target_sources(halftile_cpu_only PRIVATE $<TARGET_OBJECTS:halftile_${part}>)
endforeach()
target_link_libraries(halftile_cpu_only PUBLIC halftile_private_headers PRIVATE OpenMP::OpenMP_CXX)
