# Which GPUs the library is built for. This uses nothing of the project, so that a script can test it.

# _halftile_cuda_architectures(<out> ASKED <entry>... KNOWN <number>... PRESENT <number>...)
#
# ASKED is CMAKE_CUDA_ARCHITECTURES, KNOWN is what nvcc can build, and PRESENT is the GPUs of this machine.
# Sets <out> to a list of NN-real (machine code) and NN-virtual (PTX).
function(_halftile_cuda_architectures out)
  cmake_parse_arguments(arg "" "" "ASKED;KNOWN;PRESENT" ${ARGN})
  # Sparse tensor cores came with sm_80. This also drops the default that CMake writes when nothing was asked for.
  foreach(list arg_ASKED arg_KNOWN arg_PRESENT)
    list(FILTER ${list} EXCLUDE REGEX "^[1-7][0-9](-.*)?$")
  endforeach()
  list(SORT arg_KNOWN COMPARE NATURAL)

  set(here "")
  foreach(gpu IN LISTS arg_PRESENT)
    if(gpu IN_LIST arg_KNOWN)
      list(APPEND here ${gpu}-real)
    endif()
  endforeach()

  if(NOT arg_ASKED)
    set(arg_ASKED 80 90-real ${here})
  elseif(arg_ASKED STREQUAL "native")
    if(NOT here)
      message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES is native, but this machine has no GPU of sm_80 or later that "
        "nvcc knows: name the architectures, or unset it")
    endif()
    set(arg_ASKED ${here})
  elseif(arg_ASKED MATCHES "^all(-major)?$")
    # As nvcc defines them: machine code for each, and PTX for the last major one.
    set(majors ${arg_KNOWN})
    list(FILTER majors INCLUDE REGEX "0$")
    list(GET majors -1 last)
    if(arg_ASKED STREQUAL "all-major")
      set(arg_KNOWN ${majors})
    endif()
    list(TRANSFORM arg_KNOWN APPEND -real OUTPUT_VARIABLE arg_ASKED)
    list(APPEND arg_ASKED ${last}-virtual)
  endif()

  set(result "")
  foreach(entry IN LISTS arg_ASKED)
    if(NOT entry MATCHES "^([0-9]+)[af]?(-real|-virtual)?$")
      message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES holds \"${entry}\", which is not an architecture such as 90-real")
    endif()
    # A suffix such as the a of 90a is dropped: only the Hopper kernels use such features, and they have their own flags.
    if(CMAKE_MATCH_2)
      list(APPEND result ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
    else()
      list(APPEND result ${CMAKE_MATCH_1}-real ${CMAKE_MATCH_1}-virtual)
    endif()
  endforeach()
  list(REMOVE_DUPLICATES result)
  list(SORT result COMPARE NATURAL)
  set(${out} ${result} PARENT_SCOPE)
endfunction()
