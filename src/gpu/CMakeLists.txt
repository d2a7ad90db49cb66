target_sources(halftile PRIVATE aligned_operand.cpp multiplier.cpp portable_plan.cpp)

# Built once for each target.
set(kernels backend.cu copy_rows.cu packer.cu portable.cu)

# Emulated kernels spend their time in the emulator, so optimising them further would only slow the build.
add_library(halftile_emulated OBJECT)
halftile_add_kernels(halftile_emulated SOURCES ${kernels} FOR sm80)
target_compile_options(halftile_emulated PRIVATE -Og -fno-strict-aliasing -ffp-contract=off)
target_include_directories(halftile_emulated PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(halftile_emulated PRIVATE halftile::kernel)
target_sources(halftile PRIVATE $<TARGET_OBJECTS:halftile_emulated>)

if(NOT CMAKE_CUDA_COMPILER_LOADED)
  return()
endif()

# sm_80 code also runs on sm_86 and sm_89. Chips after Hopper compile the PTX when they first load it.
add_library(halftile_cuda OBJECT ${kernels} cuda/platform.cu cuda/runtime.cpp)
target_compile_options(halftile_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]>")

add_library(halftile_hopper OBJECT hopper/plan.cpp hopper/streaming.cu hopper/tensor_map.cpp hopper/tiled.cu)
target_compile_options(halftile_hopper PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90a,code=sm_90a>")

foreach(part halftile_cuda halftile_hopper)
  set_target_properties(${part} PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(${part} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>)
  target_include_directories(${part} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${part} PRIVATE halftile::kernel CUDA::cudart_static)
  target_sources(halftile PRIVATE $<TARGET_OBJECTS:${part}>)
endforeach()

target_link_libraries(halftile PRIVATE CUDA::cudart_static)
set_property(SOURCE ../device.cpp TARGET_DIRECTORY halftile APPEND PROPERTY COMPILE_DEFINITIONS HALFTILE_WITH_CUDA)
