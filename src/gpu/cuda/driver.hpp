// The driver's functions are looked up at run time: linking it would keep the library from loading where there is none.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "gpu/runtime/check.hpp"

namespace halftile::gpu::inline cuda {

/// Null if the driver is older than `version`, the CUDA release that gave the function its signature.
template <class Function>
Function find_in_driver(const char* name, unsigned version) {
  void* function = nullptr;
  if (cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableDefault) != cudaSuccess) cudaGetLastError();
  return reinterpret_cast<Function>(function);
}

template <class Function>
Function require_in_driver(const char* name, unsigned version) {
  const auto function = find_in_driver<Function>(name, version);
  if (function == nullptr) check(cudaErrorCallRequiresNewerDriver, "looking up a function of the driver");
  return function;
}

}  // namespace halftile::gpu::inline cuda

#define HALFTILE_DRIVER_FUNCTION(name, version) \
  ::halftile::gpu::require_in_driver<PFN_##name##_v##version>(#name, version)
