find_package(GTest REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Reference arithmetic and guarded memory. It is where the tests spend their time, so it alone is fully optimised.
add_library(halftile_test_support STATIC
  support/floats.cpp)
target_include_directories(halftile_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(halftile_test_support PUBLIC halftile::halftile OpenMP::OpenMP_CXX)

add_executable(halftile_tests
  float16_test.cpp
)
target_link_libraries(halftile_tests PRIVATE halftile_test_support GTest::gtest_main)
target_compile_options(halftile_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_precompile_headers(halftile_tests PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<gtest/gtest.h$<ANGLE-R>>")

# One process for all cases, as starting a GPU takes longer than most of them.
add_test(NAME halftile_tests COMMAND halftile_tests --gtest_brief=1)
