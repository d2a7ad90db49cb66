find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

add_executable(halftile_cli
  bench.cpp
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
  selection.cpp
  target.cpp
  text.cpp)
set_target_properties(halftile_cli PROPERTIES OUTPUT_NAME halftile)
target_link_libraries(halftile_cli PRIVATE halftile_measure CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(halftile_cli PRIVATE HALFTILE_VERSION="${PROJECT_VERSION}")
# The work is done in the libraries, and optimising the parsers would double the time to build this.
target_compile_options(halftile_cli PRIVATE -O0)
