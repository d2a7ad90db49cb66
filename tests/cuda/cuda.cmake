# What can be tested of the CUDA build without a GPU.
add_test(NAME cuda_architectures COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/cuda/architectures.cmake)

# It takes its disassembler from the Python environment of the tests.
if(TARGET halftile_hopper AND HALFTILE_PYTHON)
  set(kernels "$<FILTER:$<TARGET_OBJECTS:halftile_hopper>,INCLUDE,\\.cu\\.>")
  set(products "$<FILTER:${kernels},EXCLUDE,cluster_teams>")  # The quantiser has no `wgmma`.
  add_test(NAME hopper_code COMMAND_EXPAND_LISTS COMMAND ${Python_EXECUTABLE}
    ${CMAKE_CURRENT_SOURCE_DIR}/cuda/check_hopper_code.py "${products}")
else()
  add_test(NAME hopper_code COMMAND ${CMAKE_COMMAND} -E echo "skipped: built without Hopper's kernels or Python")
  set_tests_properties(hopper_code PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endif()

if(NOT (CMAKE_CUDA_COMPILER_LOADED AND HALFTILE_CLI))
  return()
endif()

add_library(halftile_fake_cuda_driver SHARED cuda/fake_driver.cpp)
set_target_properties(halftile_fake_cuda_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY fake_cuda)
add_test(NAME cuda_names_an_old_driver COMMAND halftile_cli matmul 8 8 8 --device cuda)
set_tests_properties(cuda_names_an_old_driver PROPERTIES
  ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:halftile_fake_cuda_driver>
  PASS_REGULAR_EXPRESSION "driver supports CUDA 11.4, which is too old for the runtime.*update the driver")
