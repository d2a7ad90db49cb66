halftile_add_part(halftile_cpu
  bytes/byte_math.cpp
  isa/array_kernels.cpp
  isa/isa.cpp
  matmul/multiplier.cpp
  matmul/blocking.cpp
  matmul/members.cpp
  matmul/kernel_sets.cpp
  pack/packer.cpp
  pack/prepacker.cpp
  platform.cpp
  quantize/quantizer.cpp
  reduce/reducer.cpp
  reduce/transposed_sum.cpp)
target_link_libraries(halftile_cpu PRIVATE OpenMP::OpenMP_CXX)
# The first changes no value, and lets g++ vectorise loops that choose between floats. The second keeps the bits the same
# with and without FMA.
set_source_files_properties(pack/prepacker.cpp quantize/quantizer.cpp
  PROPERTIES COMPILE_OPTIONS "-fno-trapping-math;-ffp-contract=off")

halftile_add_part(halftile_cpu_kernels isa/portable.cpp isa/portable_arrays.cpp isa/portable_quantized.cpp)
# The loops are unrolled and vectorised by hand: -O3 only adds code, and without inlining they are too slow to test.
target_compile_options(halftile_cpu_kernels PRIVATE -O2)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(avx2 -mavx2 -mfma -mf16c)
  # GCC 12 takes the deliberately undefined vectors in its own AVX-512 header for mistakes.
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -Wno-uninitialized)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    list(APPEND avx512 -Wno-maybe-uninitialized)
  endif()
  set(avx512bf16 ${avx512} -mavx512bf16)
  set(avx512vnni ${avx512} -mavx512vnni)
  set(amx ${avx512})  # The tile instructions are assembly.
  set(HALFTILE_AMX_OPTIONS ${amx} CACHE INTERNAL "For the tests' model of AMX")
  foreach(file amx avx2 avx2_arrays avx2_quantized avx512 avx512_arrays avx512_quantized avx512bf16 avx512bf16_quantized
          avx512vnni)
    string(REGEX REPLACE "_.*" "" isa ${file})
    target_sources(halftile_cpu_kernels PRIVATE isa/${file}.cpp)
    set_source_files_properties(isa/${file}.cpp PROPERTIES COMPILE_OPTIONS "${${isa}}")
  endforeach()
endif()
