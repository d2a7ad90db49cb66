# A user's project, which sees only what was installed.
cmake_minimum_required(VERSION 3.25)
project(halftile_user LANGUAGES CXX)

if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES 75 90)
  enable_language(CUDA)
endif()
find_package(halftile 0.1 REQUIRED)

add_executable(example ${EXAMPLE})
target_link_libraries(example PRIVATE halftile::halftile)

# The project in docs/kernels.md: its CMake block, and the blocks that start with their file's name.
file(READ ${PROJECT_SOURCE_DIR}/../../docs/kernels.md page)
foreach(name reverse.hpp reverse.cu main.cpp)
  string(REGEX MATCH "// ${name}\n([^`]+)```" block "${page}")
  file(CONFIGURE OUTPUT manual/${name} CONTENT "@CMAKE_MATCH_1@" @ONLY)
endforeach()
string(REGEX MATCH "```cmake\n([^`]+)```" block "${page}")
file(CONFIGURE OUTPUT manual/CMakeLists.txt CONTENT "@CMAKE_MATCH_1@" @ONLY)
add_subdirectory(${PROJECT_BINARY_DIR}/manual manual)

# The same without its barrier, and the error that the page shows for it.
file(READ ${PROJECT_BINARY_DIR}/manual/reverse.cu kernel)
string(REPLACE "    barrier();\n" "" kernel "${kernel}")
file(CONFIGURE OUTPUT racy/reverse.cu CONTENT "@kernel@" @ONLY)
string(REGEX MATCH "```text\n([^`]+)\n```" block "${page}")
string(REPLACE "\n" " " error "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT racy/error.txt CONTENT "@error@" @ONLY)
add_executable(racy_reverse ${PROJECT_BINARY_DIR}/manual/main.cpp)
target_include_directories(racy_reverse PRIVATE ${PROJECT_BINARY_DIR}/manual)
target_link_libraries(racy_reverse PRIVATE halftile::emulator)
halftile_add_kernels(racy_reverse SOURCES ${PROJECT_BINARY_DIR}/racy/reverse.cu FOR cdna3)

# The matmul template, with a user's epilogue. Of the architectures, only the one that is too old must go.
set(examples ${PROJECT_SOURCE_DIR}/../../examples)
add_executable(custom_epilogue ${examples}/main.cpp ${examples}/example.cpp)
target_compile_definitions(custom_epilogue PRIVATE DEFAULT_SIZE=64)
target_link_libraries(custom_epilogue PRIVATE halftile::emulator)
halftile_add_kernels(custom_epilogue SOURCES ${examples}/03_custom_epilogue.cu FOR cuda sm80)
get_target_property(architectures custom_epilogue CUDA_ARCHITECTURES)
if(CMAKE_CUDA_COMPILER AND NOT architectures STREQUAL "90")
  message(FATAL_ERROR "Of the architectures 75 and 90, ${architectures} is left")
endif()

# Each host header must compile alone, as must the device headers that also serve the host.
get_target_property(include_dir halftile::kernel INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB headers RELATIVE ${include_dir} ${include_dir}/halftile/*.hpp)
add_library(headers OBJECT)
target_link_libraries(headers PRIVATE halftile::kernel)
foreach(header ${headers} halftile/kernel/activation.hpp halftile/kernel/element.hpp)
  file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
  target_sources(headers PRIVATE ${PROJECT_BINARY_DIR}/${header}.cpp)
endforeach()
