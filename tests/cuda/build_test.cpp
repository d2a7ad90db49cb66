// What is said when the build, the driver and the GPU do not fit each other.
#include <gtest/gtest.h>

#include <halftile/kernel/arch/cuda_error.hpp>

#include "gpu/cuda/architectures.hpp"

namespace halftile::gpu {
namespace {

TEST(CudaBuild, MachineCodeServesItsMajorVersionAndPtxAllLaterOnes) {
  for (const int gpu : {80, 86, 89, 90, 100, 120}) EXPECT_TRUE(has_code_for(gpu, "80-real 80-virtual 90-real")) << gpu;
  for (const int gpu : {86, 89, 100, 103}) EXPECT_TRUE(has_code_for(gpu, "86-real 100-real")) << gpu;
  for (const int gpu : {80, 90, 110, 120}) EXPECT_FALSE(has_code_for(gpu, "86-real 100-real")) << gpu;
  EXPECT_FALSE(has_code_for(89, "90-virtual"));
}

TEST(CudaBuild, AMismatchNamesItsCauseAndItsRemedy) {
  const auto expect = [](cudaError_t status, int driver, std::initializer_list<const char*> phrases) {
    const std::string message = kernel::detail::explain_cuda_error(status, driver, 13'010);
    for (const char* phrase : phrases) EXPECT_NE(message.find(phrase), std::string::npos) << message;
  };
  expect(cudaErrorInsufficientDriver, 0, {"no NVIDIA driver"});
  expect(cudaErrorInsufficientDriver, 12'040, {"supports CUDA 12.4", "runtime of CUDA 13.1", "update the driver"});
  expect(cudaErrorUnsupportedPtxVersion, 13'000,
         {"supports CUDA 13.0", "PTX of CUDA 13.1", "update the driver", "CMAKE_CUDA_ARCHITECTURES"});
  expect(cudaErrorJitCompilerNotFound, 13'010, {"PTX compiler", "CMAKE_CUDA_ARCHITECTURES"});
  expect(cudaErrorNoKernelImageForDevice, 13'010, {"no code for the GPU", "CMAKE_CUDA_ARCHITECTURES"});
  expect(cudaErrorMemoryAllocation, 13'010, {"out of memory"});
}

}  // namespace
}  // namespace halftile::gpu
