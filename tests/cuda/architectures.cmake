# Which GPUs a build is for. Run with cmake -P.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/CudaArchitectures.cmake)

set(known 75 80 86 89 90 100 103 120 121)

if(DEFINED REFUSED)
  _halftile_cuda_architectures(found ASKED ${REFUSED} KNOWN ${known})
  return()
endif()

function(expect want)
  _halftile_cuda_architectures(found ${ARGN} KNOWN ${known})
  if(NOT found STREQUAL want)
    message(SEND_ERROR "${ARGN} gives ${found}, not ${want}")
  endif()
endfunction()

function(expect_refusal asked phrase)
  execute_process(COMMAND ${CMAKE_COMMAND} -DREFUSED=${asked} -P ${CMAKE_CURRENT_LIST_FILE} ERROR_VARIABLE error)
  if(NOT error MATCHES "${phrase}")
    message(SEND_ERROR "${asked} is not refused with \"${phrase}\": ${error}")
  endif()
endfunction()

set(default "80-real;80-virtual;90-real")
expect("${default}")
expect("${default}" ASKED OFF)
expect("${default}" ASKED 75 PRESENT 61 90)  # CMake's own default, and a GPU that is too old
expect("${default};120-real" ASKED 52 PRESENT 120 120)
expect("${default}" PRESENT 130)  # Newer than nvcc, so it gets the PTX.
expect("86-real;86-virtual" ASKED 75 86 PRESENT 120)
expect("90-real;100-virtual" ASKED 100-virtual 90a-real)
expect("89-real;120-real" ASKED native PRESENT 120 89)
expect("80-real;90-real;100-real;120-real;120-virtual" ASKED all-major)
expect("80-real;86-real;89-real;90-real;100-real;103-real;120-real;120-virtual;121-real" ASKED all)
expect_refusal(native "no GPU")
expect_refusal(sm_90 "\"sm_90\"")
