# Without the option it is not built, but the linter still sees it.
add_library(halftile_fuzz_target OBJECT EXCLUDE_FROM_ALL checkpoint_fuzzer.cpp input.cpp)
target_link_libraries(halftile_fuzz_target PUBLIC halftile_test_support)
if(NOT HALFTILE_FUZZER)
  return()
endif()

add_executable(halftile_checkpoint_fuzzer)
target_link_libraries(halftile_checkpoint_fuzzer PRIVATE halftile_fuzz_target)
target_link_options(halftile_checkpoint_fuzzer PRIVATE -fsanitize=fuzzer)

# Only the reader reports its coverage, which would slow the kernels' tests.
target_compile_options(halftile_checkpoint_objects PRIVATE -fsanitize=fuzzer-no-link)

configure_file(checkpoint.dict . COPYONLY)
add_test(NAME checkpoint_fuzzer
  COMMAND halftile_checkpoint_fuzzer corpus -dict=checkpoint.dict -seed=1 -runs=30000 -timeout=20 -verbosity=0)
# Each input is written and synced, which takes no time in memory.
set_tests_properties(checkpoint_fuzzer PROPERTIES ENVIRONMENT TMPDIR=/dev/shm)
