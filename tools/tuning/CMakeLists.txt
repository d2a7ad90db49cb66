# Sweeps and fits the Hopper cost model. Not installed.
add_library(halftile_tuning STATIC EXCLUDE_FROM_ALL
  batches.cpp
  cases.cpp
  check.cpp
  coefficients_file.cpp
  fit.cpp
  host_kernels.cpp
  least_squares.cpp
  regret.cpp
  report.cpp
  samples.cpp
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

if(HALFTILE_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  add_executable(halftile_tuning_test ${PROJECT_SOURCE_DIR}/tests/tools/tuning_test.cpp)
  target_compile_definitions(halftile_tuning_test PRIVATE HALFTILE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(halftile_tuning_test PRIVATE -O1)
  target_link_libraries(halftile_tuning_test PRIVATE halftile_tuning GTest::gtest_main)
  add_test(NAME tuning COMMAND halftile_tuning_test --gtest_brief=1)
endif()
