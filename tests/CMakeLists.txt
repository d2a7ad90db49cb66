find_package(GTest REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Reference arithmetic and guarded memory. It is where the tests spend their time, so it alone is fully optimised.
add_library(halftile_test_support STATIC
  support/cases.cpp
  support/floats.cpp
  support/matrix.cpp
  support/trial.cpp)
target_include_directories(halftile_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(halftile_test_support PUBLIC halftile::halftile OpenMP::OpenMP_CXX)

add_executable(halftile_tests
  activation_test.cpp
  context_test.cpp
  device_test.cpp
  epilogue_test.cpp
  float16_test.cpp
  large_test.cpp
  matmul_errors_test.cpp
  matmul_test.cpp
  prune_test.cpp
  sparse_test.cpp
  support/fixture.cpp
)
target_link_libraries(halftile_tests PRIVATE halftile_test_support GTest::gtest_main)
target_compile_options(halftile_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_precompile_headers(halftile_tests PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<gtest/gtest.h$<ANGLE-R>>")

# One process for all cases, as starting a GPU takes longer than most of them.
add_test(NAME halftile_tests COMMAND halftile_tests --gtest_brief=1)
# Some tests ask for more memory than there is, and some for more threads than cores.
set_tests_properties(halftile_tests PROPERTIES ENVIRONMENT_MODIFICATION
  "ASAN_OPTIONS=string_append::allocator_may_return_null=1;OMP_WAIT_POLICY=set:passive")
