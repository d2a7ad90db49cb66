// The instructions and tiles that the portable kernel is built with.
#pragma once

#include <tuple>

#include <halftile/kernel/mma_policies.hpp>

#include "gpu/portable/candidates.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Tiles are for many, some and few columns. The last have few rows, so that most weights fill the chip without
/// splitting K, which costs two microseconds. Timed on an H100.
struct Sm80Kernels {
  static constexpr const char* kName = "portable";
  static constexpr int kMaxSharedBytes = 99 * 1024;  // RTX cards have the least.

  template <class T>
  using Dense = kernel::sm80::Mma<T>;
  template <class T>
  using Sparse = kernel::sm80::SparseMma<T>;

  using DenseTiles = std::tuple<Tile<128, 128, 64, 2, 2, 3>, Tile<64, 64, 64, 2, 2, 4>, Tile<32, 16, 256, 2, 1, 4, 2>,
                                Tile<16, 16, 256, 1, 1, 6, 4>>;
  using SparseTiles = std::tuple<Tile<128, 128, 64, 2, 2, 3>, Tile<64, 64, 64, 2, 2, 4>, Tile<32, 16, 256, 2, 1, 5, 2>,
                                 Tile<16, 16, 256, 1, 1, 6, 4>>;
};

using PortableKernels = std::tuple<Sm80Kernels>;

}  // namespace halftile::gpu::inline HALFTILE_TARGET
