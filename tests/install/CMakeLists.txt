# A user's project, which sees only what was installed.
cmake_minimum_required(VERSION 3.25)
project(halftile_user LANGUAGES CXX)

find_package(halftile 0.1 REQUIRED)

add_executable(example ${EXAMPLE})
target_link_libraries(example PRIVATE halftile::halftile)

# Each host header must compile alone, as must the device headers that also serve the host.
get_target_property(include_dir halftile::kernel INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB headers RELATIVE ${include_dir} ${include_dir}/halftile/*.hpp)
add_library(headers OBJECT)
target_link_libraries(headers PRIVATE halftile::kernel)
foreach(header ${headers} halftile/kernel/activation.hpp halftile/kernel/element.hpp)
  file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
  target_sources(headers PRIVATE ${PROJECT_BINARY_DIR}/${header}.cpp)
endforeach()
