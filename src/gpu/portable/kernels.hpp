#pragma once

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// The build reads this number, and generates one source for each part, so that none is slow to compile.
inline constexpr int kPortableParts = 4;

/// Appends the portable kernel's entries for one part of `kGpuFormats`.
template <int kPart>
void add_portable_kernels(KernelTable& table);

}  // namespace halftile::gpu::inline HALFTILE_TARGET
