# What can be tested of the HIP back end without an AMD GPU.
if(NOT HALFTILE_HIP_CHIPS)
  add_test(NAME hip_code COMMAND ${CMAKE_COMMAND} -E echo "skipped: built without HIP")
  set_tests_properties(hip_code PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

execute_process(COMMAND ${HALFTILE_HIP_COMPILER} -print-prog-name=llvm-objdump
  OUTPUT_VARIABLE objdump OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET objdump PARENT_PATH llvm)
add_test(NAME hip_code COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/check_hip_code.py
  ${llvm} $<TARGET_FILE:halftile_hip_kernels> ${HALFTILE_HIP_CHIPS} --example ${example_code_objects})

if(NOT HALFTILE_CLI)
  return()
endif()

add_library(halftile_fake_hip MODULE fake_hip.cpp)
target_compile_definitions(halftile_fake_hip PRIVATE __HIP_PLATFORM_AMD__)
target_include_directories(halftile_fake_hip SYSTEM PRIVATE ${HALFTILE_HIP_INCLUDE_DIR})

# Runs the command with the further arguments, on a machine that seems to have these chips.
function(add_fake_hip_test name chips expected)
  add_test(NAME ${name} COMMAND halftile_cli ${ARGN})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}"
    ENVIRONMENT "LD_PRELOAD=$<TARGET_FILE:halftile_fake_hip>;FAKE_HIP_CHIPS=${chips}")
endfunction()

list(GET HALFTILE_HIP_CHIPS 0 chip)
add_fake_hip_test(hip_lists_cdna ${chip},${chip} "hip:1 +Fake .${chip}, 8 CUs.* portable-16x16 portable-32x32" devices)
add_fake_hip_test(hip_refuses_rdna ${chip},gfx1100 "hip:1 is not available: Fake .gfx1100.* is not supported"
  matmul 8 8 8 --device hip:1)
