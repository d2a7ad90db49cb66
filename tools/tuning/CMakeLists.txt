# Sweeps and fits the Hopper cost model. Not installed.
add_library(halftile_tuning STATIC EXCLUDE_FROM_ALL
  cases.cpp
  shortlist.cpp
  sweep.cpp
  timer.cpp
  timings.cpp)
target_include_directories(halftile_tuning PUBLIC ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(halftile_tuning PUBLIC halftile_measure)

find_package(CLI11 QUIET)
if(CLI11_FOUND)
  add_executable(halftile_tune EXCLUDE_FROM_ALL main.cpp)
  target_link_libraries(halftile_tune PRIVATE halftile_tuning CLI11::CLI11)
endif()
