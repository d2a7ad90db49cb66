target_sources(halftile PRIVATE
  aligned_operand.cpp arrays/reduce_plan.cpp hopper/cost_model.cpp hopper/plan.cpp hopper/proposals.cpp multiplier.cpp
  portable_plan.cpp targets.cpp)

# Built once for each target.
set(kernels arrays/packed_math.cu arrays/reducer.cu copy_rows.cu make_backend.cu packer.cu portable.cu)

# Emulated kernels spend their time in the emulator, so optimising them further would only slow the build.
add_library(halftile_emulated OBJECT)
halftile_add_kernels(halftile_emulated SOURCES ${kernels} FOR cdna3 sm80)
target_compile_options(halftile_emulated PRIVATE -Og -fno-strict-aliasing -ffp-contract=off)
target_include_directories(halftile_emulated PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(halftile_emulated PRIVATE halftile::kernel)
target_sources(halftile PRIVATE $<TARGET_OBJECTS:halftile_emulated>)

if(HALFTILE_HIP_CHIPS)
  add_library(halftile_hip MODULE device_runtime.cpp hip/platform.cpp scratch_allocator.cpp)
  list(JOIN HALFTILE_HIP_CHIPS " " chips)
  target_compile_definitions(halftile_hip PRIVATE __HIP_PLATFORM_AMD__ HALFTILE_HIP_ARCHITECTURES="${chips}")
  # Unlike CUDA, HIP warns of each status that is dropped, as those of releases are.
  target_compile_options(halftile_hip PRIVATE -Wno-unused-result)
  target_include_directories(halftile_hip SYSTEM PRIVATE ${HALFTILE_HIP_INCLUDE_DIR})
  target_link_libraries(halftile_hip PRIVATE halftile_internal)

  add_library(halftile_hip_kernels MODULE hip/kernels.cpp)
  target_link_libraries(halftile_hip_kernels PRIVATE halftile_internal)
  # As one file, since the headers are parsed again for every chip.
  list(TRANSFORM kernels REPLACE "(.+)" "#include \"gpu/\\1\"\n" OUTPUT_VARIABLE includes)
  string(CONCAT includes ${includes})
  file(CONFIGURE OUTPUT kernels.cu CONTENT "${includes}")
  halftile_add_kernels(halftile_hip_kernels SOURCES ${CMAKE_CURRENT_BINARY_DIR}/kernels.cu FOR hip)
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
  set_property(SOURCE ../device.cpp TARGET_DIRECTORY halftile APPEND PROPERTY COMPILE_DEFINITIONS HALFTILE_WITH_HIP)
endif()

if(NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

add_library(halftile_cuda OBJECT ${kernels}
  cuda/context.cpp cuda/graph_memory.cpp cuda/partition.cu cuda/platform.cu device_runtime.cpp scratch_allocator.cpp)
set_target_properties(halftile_cuda PROPERTIES CUDA_ARCHITECTURES "${halftile_cuda_architectures}")
set(parts halftile_cuda)

list(JOIN halftile_cuda_architectures " " architectures)
set_property(SOURCE cuda/platform.cu PROPERTY COMPILE_DEFINITIONS HALFTILE_CUDA_ARCHITECTURES="${architectures}")

if(90-real IN_LIST halftile_cuda_architectures)
  add_library(halftile_hopper OBJECT hopper/streaming.cu hopper/tensor_map.cpp hopper/tiled.cu)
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
set_property(SOURCE ../device.cpp TARGET_DIRECTORY halftile APPEND PROPERTY COMPILE_DEFINITIONS HALFTILE_WITH_CUDA)
