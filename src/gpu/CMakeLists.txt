# The host code that chooses a kernel and its launch. The tests of it need no GPU compiler.
halftile_add_part(halftile_gpu_select
  portable/candidates.cpp quantize/token_plan.cpp reduce/reduce_plan.cpp select/aligned_operand.cpp
  select/multiplier.cpp)
halftile_add_part(halftile_hopper_select hopper/candidates.cpp hopper/cost_model.cpp hopper/gate.cpp
  hopper/schedule.cpp hopper/batched/candidates.cpp hopper/batched/cost_model.cpp hopper/batched/plan.cpp)
add_subdirectory(emulator)

# Sets `sources` to one generated file for each part of a kernel's table. `header` has the number of parts as the
# constant `count`, and `definitions` the template `function` that instantiates a part.
function(generate_parts sources header count definitions function)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX MATCH "${count} = ([0-9]+)" match "${text}")
  math(EXPR last "${CMAKE_MATCH_1} - 1")
  set(files "")
  foreach(part RANGE ${last})
    set(file ${CMAKE_CURRENT_BINARY_DIR}/${sources}_${part}.cu)
    file(CONFIGURE OUTPUT ${file} CONTENT
      "#include \"gpu/${definitions}\"\n\ntemplate void halftile::gpu::${function}<${part}>(halftile::gpu::KernelTable&);\n")
    list(APPEND files ${file})
  endforeach()
  set(${sources} ${files} PARENT_SCOPE)
endfunction()

# Built once for each target.
generate_parts(portable portable/kernels.hpp kPortableParts portable/kernels.cuh add_portable_kernels)
generate_parts(quantized portable/kernels.hpp kQuantizedParts portable/quantized/kernels.cuh add_quantized_kernels)
generate_parts(batched portable/kernels.hpp kBatchedParts portable/batched/kernels.cuh add_batched_kernels)
set(kernels bytes/byte_math.cu backend/make_backend.cu pack/copy_rows.cu pack/packer.cu pack/prepacker.cu
  quantize/quantizer.cu reduce/reducer.cu ${portable} ${quantized} ${batched})
# For CDNA, clang would hoist so much out of this kernel's loop that scalar registers spill.
set_property(SOURCE quantize/quantizer.cu PROPERTY _HALFTILE_HIP_OPTIONS -Os -mllvm -disable-machine-licm)

# Emulated kernels spend their time in the emulator, so optimising them further would only slow the build.
halftile_add_part(halftile_emulated)
halftile_add_kernels(halftile_emulated SOURCES ${kernels} FOR cdna3 sm80)
target_compile_options(halftile_emulated PRIVATE -Og -fno-strict-aliasing -ffp-contract=off)

if(HALFTILE_HIP_CHIPS)
  halftile_add_part(halftile_hip_loader hip/module.cpp)
  cmake_path(GET HALFTILE_HIP_LIBRARY PARENT_PATH hip_directory)
  file(REAL_PATH ${HALFTILE_HIP_LIBRARY} hip_file)
  cmake_path(GET hip_file FILENAME hip_file)
  string(REGEX REPLACE "(\\.so\\.[0-9]+).*" "\\1" hip_soname ${hip_file})
  target_compile_definitions(halftile_hip_loader PRIVATE
    HALFTILE_HIP_DIRECTORY="${hip_directory}" HALFTILE_HIP_SONAME="${hip_soname}")
  halftile_link_privately(${CMAKE_DL_LIBS})
  target_compile_definitions(halftile_devices PRIVATE HALFTILE_WITH_HIP)

  # The library hides its private symbols, so each module has its own copy of the parts that it calls.
  add_library(halftile_hip MODULE hip/platform.cpp runtime/device_runtime.cpp runtime/scratch_allocator.cpp
    $<TARGET_OBJECTS:halftile_hip_loader>)
  list(JOIN HALFTILE_HIP_CHIPS " " chips)
  target_compile_definitions(halftile_hip PRIVATE __HIP_PLATFORM_AMD__ HALFTILE_HIP_ARCHITECTURES="${chips}")
  # Unlike CUDA, HIP warns of each status that is dropped, as those of releases are.
  target_compile_options(halftile_hip PRIVATE -Wno-unused-result)
  target_include_directories(halftile_hip SYSTEM PRIVATE ${HALFTILE_HIP_INCLUDE_DIR})
  target_link_libraries(halftile_hip PRIVATE halftile_private_headers ${CMAKE_DL_LIBS})

  add_library(halftile_hip_kernels MODULE hip/kernels.cpp
    $<TARGET_OBJECTS:halftile_core> $<TARGET_OBJECTS:halftile_gpu_select>)
  halftile_add_kernels(halftile_hip_kernels SOURCES ${kernels} FOR hip)
  # Not linked to the runtime, which hip/module.cpp chooses.
  set_property(TARGET halftile_hip_kernels PROPERTY LINK_LIBRARIES halftile_private_headers)
  add_dependencies(halftile_hip halftile_hip_kernels)

  file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  foreach(module halftile_hip halftile_hip_kernels)
    halftile_limit_exports(${module} ${PROJECT_SOURCE_DIR}/cmake/HipModule.map)
    # The loader looks beside its own file, which with halftile_internal is the program.
    file(CREATE_LINK ../lib/lib${module}.so ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/lib${module}.so SYMBOLIC)
  endforeach()
endif()

if(NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

halftile_add_part(halftile_cuda ${kernels}
  cuda/context.cpp cuda/graph_memory.cpp cuda/partition.cu cuda/platform.cu
  runtime/device_runtime.cpp runtime/scratch_allocator.cpp)
set_target_properties(halftile_cuda PROPERTIES CUDA_ARCHITECTURES "${halftile_cuda_architectures}")
set(parts halftile_cuda)

list(JOIN halftile_cuda_architectures " " architectures)
set_property(SOURCE cuda/platform.cu PROPERTY COMPILE_DEFINITIONS HALFTILE_CUDA_ARCHITECTURES="${architectures}")

if(90-real IN_LIST halftile_cuda_architectures)
  generate_parts(tiled hopper/variants.hpp kTiledParts hopper/tiled_kernels.cuh hopper::add_tiled_kernels)
  generate_parts(streaming hopper/variants.hpp kStreamingParts hopper/streaming_kernels.cuh hopper::add_streaming_kernels)
  generate_parts(gate hopper/variants.hpp kStreamingParts hopper/streaming_kernels.cuh hopper::add_gate_kernels)
  generate_parts(hopper_batched hopper/batched/variants.hpp kBatchedParts hopper/batched/kernels.cuh hopper::add_batched_kernels)
  halftile_add_part(halftile_hopper hopper/cluster_teams.cu hopper/tensor_map.cpp
    ${streaming} ${gate} ${hopper_batched} ${tiled})
  # As a flag, since CMake 3.25 does not know the suffix.
  set_target_properties(halftile_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(halftile_hopper PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90a,code=sm_90a>")
  set_property(SOURCE cuda/partition.cu cuda/platform.cu APPEND PROPERTY COMPILE_DEFINITIONS HALFTILE_WITH_HOPPER)
  list(APPEND parts halftile_hopper)
endif()

foreach(part IN LISTS parts)
  target_compile_options(${part} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>)
  target_link_libraries(${part} PRIVATE CUDA::cudart_static)
endforeach()

halftile_link_privately(CUDA::cudart_static)
target_compile_definitions(halftile_devices PRIVATE HALFTILE_WITH_CUDA)
