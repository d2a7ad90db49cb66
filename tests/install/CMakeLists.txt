# A user's project, which sees only what was installed.
cmake_minimum_required(VERSION 3.25)
project(halftile_user LANGUAGES CXX)

find_package(halftile 0.1 REQUIRED)

add_executable(example ${EXAMPLE})
target_link_libraries(example PRIVATE halftile::halftile)

# The kernel in docs/kernels.md, from the blocks that start with their file's name.
file(READ ${PROJECT_SOURCE_DIR}/../../docs/kernels.md page)
foreach(name reverse.hpp reverse.cu main.cpp)
  string(REGEX MATCH "// ${name}\n([^`]+)```" block "${page}")
  file(CONFIGURE OUTPUT ${name} CONTENT "@CMAKE_MATCH_1@" @ONLY)
endforeach()
add_executable(reverse ${PROJECT_BINARY_DIR}/main.cpp)
target_link_libraries(reverse PRIVATE halftile::emulator)
halftile_add_kernels(reverse SOURCES ${PROJECT_BINARY_DIR}/reverse.cu)

# Each host header must compile alone, as must the device headers that also serve the host.
get_target_property(include_dir halftile::kernel INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB headers RELATIVE ${include_dir} ${include_dir}/halftile/*.hpp)
add_library(headers OBJECT)
target_link_libraries(headers PRIVATE halftile::kernel)
foreach(header ${headers} halftile/kernel/activation.hpp halftile/kernel/element.hpp)
  file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
  target_sources(headers PRIVATE ${PROJECT_BINARY_DIR}/${header}.cpp)
endforeach()
