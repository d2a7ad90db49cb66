# Data, checks and timing for the command line and the benchmarks. Not installed.
find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(halftile_measure STATIC EXCLUDE_FROM_ALL
  matrix.cpp
  random.cpp
  reference.cpp
  rotation.cpp
  table.cpp
  timing.cpp)
target_include_directories(halftile_measure PUBLIC ..)
target_link_libraries(halftile_measure PUBLIC halftile_internal PRIVATE OpenMP::OpenMP_CXX)
