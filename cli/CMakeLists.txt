find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

add_library(halftile_cli_objects OBJECT
  bench.cpp
  bench_results.cpp
  compress.cpp
  conversion.cpp
  decompress.cpp
  devices.cpp
  grouping.cpp
  input.cpp
  inspect.cpp
  layout.cpp
  layout_picture.cpp
  main.cpp
  matmul.cpp
  parser.cpp
  product.cpp
  progress.cpp
  quantize.cpp
  selection.cpp
  target.cpp
  text.cpp)
target_link_libraries(halftile_cli_objects PRIVATE halftile_measure_objects CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(halftile_cli_objects PRIVATE HALFTILE_VERSION="${PROJECT_VERSION}")
# The work is done in the libraries, and optimising the parsers would double the time to build this.
target_compile_options(halftile_cli_objects PRIVATE -O0)
halftile_compile_as_one(halftile_cli_objects)

add_executable(halftile_cli)
set_target_properties(halftile_cli PROPERTIES OUTPUT_NAME halftile)
target_link_libraries(halftile_cli PRIVATE
  halftile_cli_objects halftile_measure_objects halftile_checkpoint halftile::halftile)

# What `make demo` runs on a machine with no GPU. It is linked from the same objects, so neither build repeats the other.
add_executable(halftile_cli_cpu EXCLUDE_FROM_ALL)
set_target_properties(halftile_cli_cpu PROPERTIES OUTPUT_NAME halftile-cpu)
target_link_libraries(halftile_cli_cpu PRIVATE halftile_cli_objects halftile_measure_objects halftile_cpu_only)
