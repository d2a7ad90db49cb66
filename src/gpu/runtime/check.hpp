// The runtime API of CUDA or, in a file that is built again for AMD, HIP's under the same names; and its errors.
#pragma once

#if defined(__HIP_PLATFORM_AMD__)
#include "gpu/hip/cuda_names.hpp"
#define HALFTILE_VENDOR hip
#else
#include <halftile/kernel/arch/cuda_error.hpp>
#define HALFTILE_VENDOR cuda
#endif

#include "core/fail.hpp"

namespace halftile::gpu::inline HALFTILE_VENDOR {

/// Throws an error that says what was being done.
inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // The error is reported here; the next call starts clean.
  const auto kind = status == cudaErrorMemoryAllocation ? Error::Kind::memory : Error::Kind::device;
#if defined(__HIP_PLATFORM_AMD__)
  detail::fail(kind, "HIP failed while ", action, ": ", hipGetErrorString(status));
#else
  detail::fail(kind, "CUDA failed while ", action, ": ", kernel::detail::explain_cuda_error(status));
#endif
}

inline void check_allocation(cudaError_t status, std::size_t bytes, int device) {
  if (status != cudaSuccess) check(status, detail::concat("allocating ", bytes, " bytes on device ", device).c_str());
}

}  // namespace halftile::gpu::inline HALFTILE_VENDOR
