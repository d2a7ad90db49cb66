find_package(OpenMP REQUIRED COMPONENTS CXX)

add_executable(halftile_bench_arrays cpu_peers.cpp main.cpp rows.cpp)
target_link_libraries(halftile_bench_arrays PRIVATE
  halftile_bench_report CLI11::CLI11 nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)

# Only x264's static library shows its kernels. It is under the GPL, and so is a benchmark binary that holds it.
find_library(X264_LIBRARY libx264.a)
if(X264_LIBRARY)
  target_sources(halftile_bench_arrays PRIVATE x264.cpp)
  target_compile_definitions(halftile_bench_arrays PRIVATE HALFTILE_WITH_X264)
  target_link_libraries(halftile_bench_arrays PRIVATE ${X264_LIBRARY})
endif()

if(CMAKE_CUDA_COMPILER_LOADED)
  target_sources(halftile_bench_arrays PRIVATE cuda_peers.cu ../cuda/kernels.cu)
  target_compile_definitions(halftile_bench_arrays PRIVATE HALFTILE_WITH_CUDA)
  set_target_properties(halftile_bench_arrays PROPERTIES CUDA_ARCHITECTURES "80;90-real")
  target_link_libraries(halftile_bench_arrays PRIVATE CUDA::cudart_static)
endif()
