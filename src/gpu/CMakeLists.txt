target_sources(halftile PRIVATE
  hopper/candidates.cpp hopper/cost_model.cpp hopper/schedule.cpp portable/candidates.cpp reduce/reduce_plan.cpp
  select/aligned_operand.cpp select/multiplier.cpp)
add_subdirectory(emulator)

# Sets `sources` to one generated file for each part of a kernel's table. `header` has the number of parts as the
# constant `count`, and `definitions` the template `function` that instantiates a part.
function(generate_parts sources header count definitions function)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX MATCH "${count} = ([0-9]+)" match "${text}")
  math(EXPR last "${CMAKE_MATCH_1} - 1")
  string(REGEX MATCH "add_([a-z]+)_kernels" match ${function})
  set(files "")
  foreach(part RANGE ${last})
    set(file ${CMAKE_CURRENT_BINARY_DIR}/${CMAKE_MATCH_1}_${part}.cu)
    file(CONFIGURE OUTPUT ${file} CONTENT
      "#include \"gpu/${definitions}\"\n\ntemplate void halftile::gpu::${function}<${part}>(halftile::gpu::KernelTable&);\n")
    list(APPEND files ${file})
  endforeach()
  set(${sources} ${files} PARENT_SCOPE)
endfunction()

# Built once for each target.
generate_parts(portable portable/kernels.hpp kPortableParts portable/kernels.cuh add_portable_kernels)
set(kernels bytes/packed_math.cu make_backend.cu pack/copy_rows.cu pack/packer.cu reduce/reducer.cu ${portable})

# Emulated kernels spend their time in the emulator, so optimising them further would only slow the build.
add_library(halftile_emulated OBJECT)
halftile_add_kernels(halftile_emulated SOURCES ${kernels} FOR cdna3 sm80)
target_compile_options(halftile_emulated PRIVATE -Og -fno-strict-aliasing -ffp-contract=off)
target_include_directories(halftile_emulated PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(halftile_emulated PRIVATE halftile::kernel)
target_sources(halftile PRIVATE $<TARGET_OBJECTS:halftile_emulated>)

if(HALFTILE_HIP_CHIPS)
  add_library(halftile_hip MODULE runtime/device_runtime.cpp hip/platform.cpp runtime/scratch_allocator.cpp)
  list(JOIN HALFTILE_HIP_CHIPS " " chips)
  target_compile_definitions(halftile_hip PRIVATE __HIP_PLATFORM_AMD__ HALFTILE_HIP_ARCHITECTURES="${chips}")
  # Unlike CUDA, HIP warns of each status that is dropped, as those of releases are.
  target_compile_options(halftile_hip PRIVATE -Wno-unused-result)
  target_include_directories(halftile_hip SYSTEM PRIVATE ${HALFTILE_HIP_INCLUDE_DIR})
  target_link_libraries(halftile_hip PRIVATE halftile_internal)

  add_library(halftile_hip_kernels MODULE hip/kernels.cpp)
  target_link_libraries(halftile_hip_kernels PRIVATE halftile_internal)
  halftile_add_kernels(halftile_hip_kernels SOURCES ${kernels} FOR hip)
  # Not linked to the runtime, which hip/module.cpp chooses.
  set_property(TARGET halftile_hip_kernels PROPERTY LINK_LIBRARIES halftile_internal)
  add_dependencies(halftile_hip halftile_hip_kernels)
  set_target_properties(halftile_hip halftile_hip_kernels PROPERTIES INSTALL_RPATH $ORIGIN)

  target_sources(halftile PRIVATE hip/module.cpp)
  cmake_path(GET HALFTILE_HIP_LIBRARY PARENT_PATH hip_directory)
  file(REAL_PATH ${HALFTILE_HIP_LIBRARY} hip_file)
  cmake_path(GET hip_file FILENAME hip_file)
  string(REGEX REPLACE "(\\.so\\.[0-9]+).*" "\\1" hip_soname ${hip_file})
  set_property(SOURCE hip/module.cpp TARGET_DIRECTORY halftile PROPERTY COMPILE_DEFINITIONS
    HALFTILE_HIP_DIRECTORY="${hip_directory}" HALFTILE_HIP_SONAME="${hip_soname}")
  target_link_libraries(halftile PRIVATE ${CMAKE_DL_LIBS})
  set_property(SOURCE ../api/device.cpp TARGET_DIRECTORY halftile APPEND PROPERTY COMPILE_DEFINITIONS HALFTILE_WITH_HIP)
endif()

if(NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

add_library(halftile_cuda OBJECT ${kernels}
  cuda/context.cpp cuda/graph_memory.cpp cuda/partition.cu cuda/platform.cu runtime/device_runtime.cpp runtime/scratch_allocator.cpp)
set_target_properties(halftile_cuda PROPERTIES CUDA_ARCHITECTURES "${halftile_cuda_architectures}")
set(parts halftile_cuda)

list(JOIN halftile_cuda_architectures " " architectures)
set_property(SOURCE cuda/platform.cu PROPERTY COMPILE_DEFINITIONS HALFTILE_CUDA_ARCHITECTURES="${architectures}")

if(90-real IN_LIST halftile_cuda_architectures)
  generate_parts(tiled hopper/variants.hpp kTiledParts hopper/tiled_kernels.cuh hopper::add_tiled_kernels)
  generate_parts(streaming hopper/variants.hpp kStreamingParts hopper/streaming_kernels.cuh hopper::add_streaming_kernels)
  add_library(halftile_hopper OBJECT hopper/tensor_map.cpp ${streaming} ${tiled})
  # As a flag, since CMake 3.25 does not know the suffix.
  set_target_properties(halftile_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(halftile_hopper PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90a,code=sm_90a>")
  set_property(SOURCE cuda/partition.cu cuda/platform.cu APPEND PROPERTY COMPILE_DEFINITIONS HALFTILE_WITH_HOPPER)
  list(APPEND parts halftile_hopper)
endif()

foreach(part IN LISTS parts)
  target_compile_options(${part} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>)
  target_include_directories(${part} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${part} PRIVATE halftile::kernel CUDA::cudart_static)
  target_sources(halftile PRIVATE $<TARGET_OBJECTS:${part}>)
endforeach()

target_link_libraries(halftile PRIVATE CUDA::cudart_static)
set_property(SOURCE ../api/device.cpp TARGET_DIRECTORY halftile APPEND PROPERTY COMPILE_DEFINITIONS HALFTILE_WITH_CUDA)
