# What can be tested of the HIP back end without an AMD GPU.
if(NOT HALFTILE_HIP_CHIPS)
  add_test(NAME hip_code COMMAND ${CMAKE_COMMAND} -E echo "skipped: built without HIP")
  set_tests_properties(hip_code PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

execute_process(COMMAND ${HALFTILE_HIP_COMPILER} -print-prog-name=llvm-objdump
  OUTPUT_VARIABLE objdump OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET objdump PARENT_PATH llvm)
add_test(NAME hip_code COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/hip/check_hip_code.py
  ${llvm} $<TARGET_FILE:halftile_hip_kernels> ${HALFTILE_HIP_CHIPS} --example ${example_code_objects})

add_library(halftile_fake_hip SHARED hip/fake_hip.cpp)
set_target_properties(halftile_fake_hip PROPERTIES OUTPUT_NAME amdhip64-fake LIBRARY_OUTPUT_DIRECTORY fake_hip)
target_link_libraries(halftile_fake_hip PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(halftile_fake_hip PRIVATE __HIP_PLATFORM_AMD__)
target_include_directories(halftile_fake_hip SYSTEM PRIVATE ${HALFTILE_HIP_INCLUDE_DIR})

list(GET HALFTILE_HIP_CHIPS 0 chip)

# A program of its own, as the other tests open the system's runtime when they list the devices.
add_library(halftile_hip_runtime_cases OBJECT hip/runtime_test.cpp)
target_compile_definitions(halftile_hip_runtime_cases PRIVATE FAKE_HIP_LIBRARY="$<TARGET_FILE:halftile_fake_hip>")
target_compile_options(halftile_hip_runtime_cases PRIVATE -O1)
target_link_libraries(halftile_hip_runtime_cases PUBLIC halftile::kernel GTest::gtest_main ${CMAKE_DL_LIBS})
add_executable(halftile_hip_runtime_test)
target_link_libraries(halftile_hip_runtime_test PRIVATE halftile_hip_runtime_cases halftile::halftile)

# The tests and benchmarks link the archive, and must find the modules too.
add_executable(halftile_hip_archive_test)
target_link_libraries(halftile_hip_archive_test PRIVATE halftile_hip_runtime_cases halftile_internal)

foreach(test runtime archive)
  add_dependencies(halftile_hip_${test}_test halftile_fake_hip halftile_hip)
  add_test(NAME hip_${test} COMMAND halftile_hip_${test}_test --gtest_brief=1)
  set_tests_properties(hip_${test} PROPERTIES ENVIRONMENT FAKE_HIP_CHIPS=${chip},${chip})
endforeach()

if(NOT HALFTILE_CLI)
  return()
endif()

# With none in the process, the system's is opened: only a runtime can say which devices there are.
add_test(NAME hip_opens_the_systems_runtime COMMAND halftile_cli matmul 8 8 8 --device hip:99)
set_tests_properties(hip_opens_the_systems_runtime PROPERTIES
  PASS_REGULAR_EXPRESSION "no AMD GPU was found|the last one is hip")

# Runs the command with the further arguments, on a machine that seems to have these chips.
function(add_fake_hip_test name chips expected)
  add_test(NAME ${name} COMMAND halftile_cli ${ARGN})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}"
    ENVIRONMENT "LD_PRELOAD=$<TARGET_FILE:halftile_fake_hip>;FAKE_HIP_CHIPS=${chips}")
endfunction()

add_fake_hip_test(hip_lists_cdna ${chip},${chip} "hip:1 +Fake .${chip}, 8 CUs.* portable-16x16 portable-32x32" devices)
add_fake_hip_test(hip_refuses_rdna ${chip},gfx1100 "hip:1 is not available: Fake .gfx1100.* is not supported"
  matmul 8 8 8 --device hip:1)
