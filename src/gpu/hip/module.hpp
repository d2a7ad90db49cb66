// The HIP back end is two modules beside the library, so that the library loads without AMD's runtime.
//
// One finds the devices, and opens the one with the kernels only if it is safe to: runtimes before ROCm 6 end the
// process when they meet kernels and a device that they were not built for.
//
// Neither links the runtime. Two runtimes in a process share no stream or pointer, so the modules must bind to the one
// that is already loaded, such as the copy in PyTorch's wheel, whatever its soname is.
#pragma once

#include <string>

#include "gpu/backend/make_backend.hpp"

namespace halftile::gpu {

/// A symbol of a module, which stays open. Null if it cannot be had, with the reason in `why_not`.
void* find_in_module(const char* file, const char* symbol, std::string& why_not);

}  // namespace halftile::gpu

extern "C" {

/// In libhalftile_hip.so.
void halftile_open_hip(halftile::detail::Platform& platform);

/// In libhalftile_hip_kernels.so.
void halftile_make_hip_backend(halftile::detail::Backend& backend, const halftile::gpu::Chip& chip);
}
