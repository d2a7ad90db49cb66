# Data, checks and timing for the command line and the benchmarks. Not installed.
find_package(OpenMP REQUIRED COMPONENTS CXX)

# It calls only the public API, so it works with any form of the library.
add_library(halftile_measure_objects OBJECT EXCLUDE_FROM_ALL
  matrix.cpp
  quantized.cpp
  random.cpp
  reference.cpp
  rotation.cpp
  table.cpp
  timing.cpp)
target_include_directories(halftile_measure_objects PUBLIC ..)
target_link_libraries(halftile_measure_objects PUBLIC halftile_private_headers PRIVATE OpenMP::OpenMP_CXX)

# The same with the library's private symbols, for the tests, tools and benchmarks.
add_library(halftile_measure STATIC EXCLUDE_FROM_ALL)
target_link_libraries(halftile_measure PUBLIC halftile_measure_objects halftile_internal)
