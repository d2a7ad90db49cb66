find_package(GTest REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Reference arithmetic and guarded memory. It is where the tests spend their time, so it alone is fully optimised.
add_library(halftile_test_support STATIC
  support/array.cpp
  support/cases.cpp
  support/files.cpp
  support/floats.cpp
  support/matrix.cpp
  support/oracles.cpp
  support/scales.cpp
  support/trial.cpp)
target_include_directories(halftile_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(halftile_test_support PUBLIC halftile_internal OpenMP::OpenMP_CXX PRIVATE nlohmann_json::nlohmann_json)

# What each source of the main test program is compiled with.
add_library(halftile_test_settings INTERFACE)
target_link_libraries(halftile_test_settings INTERFACE
  halftile_measure halftile_test_support GTest::gtest nlohmann_json::nlohmann_json)
target_compile_options(halftile_test_settings INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_compile_definitions(halftile_test_settings INTERFACE HALFTILE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_executable(halftile_tests)
target_link_libraries(halftile_tests PRIVATE halftile_test_settings GTest::gtest_main)
halftile_add_kernels(halftile_tests SOURCES kernel/emulator_test.cu FOR cdna3 sm80)

# add_tests(<group> <source>...) adds sources to halftile_tests, and compiles them as one.
function(add_tests group)
  add_library(halftile_tests_${group} OBJECT ${ARGN})
  target_link_libraries(halftile_tests_${group} PRIVATE halftile_test_settings)
  halftile_compile_as_one(halftile_tests_${group})
  target_sources(halftile_tests PRIVATE $<TARGET_OBJECTS:halftile_tests_${group}>)
endfunction()

# Groups run in this order, so the first failure tends to be the simplest.
add_tests(kernel kernel/float16_test.cpp kernel/activation_test.cpp kernel/lane_map_test.cpp kernel/tile_order_test.cpp)
add_tests(api api/device_test.cpp api/context_test.cpp api/large_test.cpp support/fixture.cpp)
add_tests(pack pack/prune_test.cpp pack/sparse_test.cpp)
add_tests(matmul matmul/matmul_test.cpp matmul/epilogue_test.cpp matmul/errors_test.cpp matmul/configurations_test.cpp
  matmul/emulated_test.cpp support/configurations.cpp)
add_tests(quantized quantized/quantize_test.cpp quantized/prepack_test.cpp quantized/errors_test.cpp
  quantized/answers_test.cpp quantized/products_test.cpp quantized/configurations_test.cpp quantized/fixture.cpp)
add_tests(batch batch/matmul_test.cpp batch/layer_test.cpp)
add_tests(checkpoint checkpoint/errors_test.cpp checkpoint/forms_test.cpp checkpoint/checkpoint_test.cpp
  checkpoint/quantized_test.cpp)
add_tests(cpu cpu/features_test.cpp cpu/quota_test.cpp cpu/blocking_test.cpp cpu/int4_test.cpp)
if(HALFTILE_AMX_OPTIONS)
  target_sources(halftile_tests_cpu PRIVATE cpu/amx_test.cpp cpu/tile_model_test.cpp)
  target_sources(halftile_test_support PRIVATE cpu/amx_on_model.cpp cpu/tile_model.cpp)
  set_source_files_properties(cpu/amx_on_model.cpp PROPERTIES COMPILE_OPTIONS "${HALFTILE_AMX_OPTIONS};-O2")
  set_source_files_properties(cpu/tile_model.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
endif()
add_tests(arrays reduce/reduce_test.cpp reduce/transposed_test.cpp bytes/packed_test.cpp bytes/match_test.cpp)
add_tests(ascend ascend/emulator_test.cpp ascend/kernel_test.cpp)
add_tests(tools tools/measure_test.cpp)
add_tests(gpu gpu/hopper_candidates_test.cpp gpu/portable_candidates_test.cpp gpu/token_plan_test.cpp)

# Apart, as its kernels are built for other targets than the emulator's tests. HIP would tie the tests to its runtime.
add_library(halftile_collectives_test OBJECT kernel/collectives_test.cpp)
halftile_add_kernels(halftile_collectives_test SOURCES kernel/collectives_test.cu FOR cuda cdna3 sm80)
target_compile_options(halftile_collectives_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_link_libraries(halftile_collectives_test PRIVATE halftile_test_support GTest::gtest)
target_link_libraries(halftile_tests PRIVATE halftile_collectives_test)

if(CMAKE_CUDA_COMPILER_LOADED)
  add_tests(cuda cuda/build_test.cpp cuda/context_test.cpp cuda/pools_test.cpp cuda/streams_test.cpp)
  target_link_libraries(halftile_tests_cuda PRIVATE CUDA::cudart_static)
  target_link_libraries(halftile_tests PRIVATE CUDA::cudart_static)
endif()

if(HALFTILE_CLI)
  add_tests(cli cli/bad_files_test.cpp cli/compress_test.cpp cli/interrupted_test.cpp
    cli/layout_test.cpp cli/output_test.cpp cli/timing_test.cpp cpu/isa_test.cpp support/command.cpp)
  add_library(halftile_fake_disk MODULE cli/fake_disk.cpp)
  target_link_libraries(halftile_fake_disk PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(halftile_tests halftile_cli halftile_fake_disk)
endif()

# Few processes, as starting a GPU takes longer than most cases. The large ones share one, since they need gigabytes.
foreach(shard 0 1)
  add_test(NAME halftile_tests_${shard} COMMAND halftile_tests --gtest_brief=1 --gtest_filter=-*Large*)
  set_tests_properties(halftile_tests_${shard} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}")
endforeach()
add_test(NAME halftile_tests_large COMMAND halftile_tests --gtest_brief=1 --gtest_filter=*Large*)
# Some tests ask for more memory than there is, some preload a library, and some ask for more threads than cores.
# A second stack for each of the emulator's threads would be slow.
set(asan_options allocator_may_return_null=1:verify_asan_link_order=0:detect_stack_use_after_return=0)
set_tests_properties(halftile_tests_0 halftile_tests_1 halftile_tests_large PROPERTIES ENVIRONMENT_MODIFICATION
  "ASAN_OPTIONS=string_append::${asan_options};OMP_WAIT_POLICY=set:passive")

add_executable(halftile_concurrency_test api/concurrency_test.cpp)
target_link_libraries(halftile_concurrency_test PRIVATE halftile_test_support GTest::gtest_main)
target_compile_options(halftile_concurrency_test PRIVATE -O1)
add_test(NAME concurrency COMMAND halftile_concurrency_test --gtest_brief=1)
set_tests_properties(concurrency PROPERTIES ENVIRONMENT "OMP_NUM_THREADS=3;OMP_WAIT_POLICY=passive")

add_subdirectory(fuzz)
include(ascend/compiler/compiler.cmake)
include(cuda/cuda.cmake)
include(hip/hip.cmake)

# The linker could give a weak function that was built for AVX-512 to a caller on a CPU without it.
add_test(NAME cpu_kernels_share_no_function
  COMMAND ${CMAKE_NM} $<TARGET_OBJECTS:halftile_cpu_kernels> COMMAND_EXPAND_LISTS)
set_tests_properties(cpu_kernels_share_no_function PROPERTIES FAIL_REGULAR_EXPRESSION " W _Z")

include(docs/docs.cmake)

add_test(NAME exported_symbols COMMAND ${CMAKE_COMMAND}
  -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:halftile> -DHEADERS=${PROJECT_SOURCE_DIR}/include
  -P ${CMAKE_CURRENT_SOURCE_DIR}/install/exports.cmake)

add_test(NAME installed_package COMMAND ${CMAKE_COMMAND}
  -DBUILD=${PROJECT_BINARY_DIR} -DCLI=${HALFTILE_CLI} -DHIP=${HALFTILE_HIP}
  -DEXAMPLE=${snippets}/cpp.cpp
  -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER} -DFLAGS=${CMAKE_CXX_FLAGS}
  -DCUDA_COMPILER=$<$<BOOL:${CMAKE_CUDA_COMPILER_LOADED}>:${CMAKE_CUDA_COMPILER}> -DCONFIG=$<CONFIG>
  -P ${CMAKE_CURRENT_SOURCE_DIR}/install/run.cmake)
