#pragma once

#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// The build reads these numbers, and generates one source for each part, so that none is slow to compile.
inline constexpr int kPortableParts = 4;
inline constexpr int kQuantizedParts = 3;
inline constexpr int kBatchedParts = 5;

/// Appends the portable kernel's entries for one part of `kGpuFormats`.
template <int kPart>
void add_portable_kernels(KernelTable& table);

/// The same for `kQuantizedGpuFormats`.
template <int kPart>
void add_quantized_kernels(KernelTable& table);

/// The batched kernel's, for one part of both lists.
template <int kPart>
void add_batched_kernels(KernelTable& table);

}  // namespace halftile::gpu::inline HALFTILE_TARGET
