// CUDA's errors in words. Those that come from a mismatch of driver, build and GPU also get their remedy.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

namespace halftile::kernel::detail {

/// Versions are numbered as CUDA does: 12080 is 12.8. That of the driver is 0 if none is installed.
inline std::string explain_cuda_error(cudaError_t status, int driver, int toolkit) {
  const auto dotted = [](int version) {
    return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
  };
  const auto too_old_for = [&](const char* what) {
    return "the NVIDIA driver supports CUDA " + dotted(driver) + ", which is too old for the " + what + " of CUDA " +
           dotted(toolkit) + " in this build: update the driver, or build again ";
  };
  const std::string for_this_gpu = "with this GPU in CMAKE_CUDA_ARCHITECTURES";
  switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
      if (driver == 0) return "no NVIDIA driver is installed";
      return too_old_for("runtime") + "with an older CUDA toolkit";
    case cudaErrorUnsupportedPtxVersion:
      return too_old_for("PTX") + for_this_gpu;
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      return "this build has only PTX for the GPU, and the driver's PTX compiler is missing or disabled: build again " +
             for_this_gpu;
    case cudaErrorNoKernelImageForDevice:
      return "this build has no code for the GPU: build again " + for_this_gpu;
    default:
      return cudaGetErrorString(status);
  }
}

inline std::string explain_cuda_error(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return explain_cuda_error(status, driver, CUDART_VERSION);
}

}  // namespace halftile::kernel::detail
