// The instructions and tiles that the portable kernel is built with for AMD CDNA.
#pragma once

#include <tuple>

#include <halftile/kernel/mfma_policies.hpp>

#include "gpu/portable/candidates.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Tiles are chosen to fit registers and shared memory, with two stages: one in flight in registers. None was timed.
template <int kSide>
struct CdnaKernels {
  static constexpr int kMaxSharedBytes = 64 * 1024;

  template <class T>
  using Dense = kernel::cdna::Mfma<T, kSide>;
  template <class T>
  using Sparse = kernel::cdna::SparseMfma<T, kSide>;
};

/// For many columns: a wave has 64x64 sums, so that the matrix cores take longer than the reads that feed them.
struct WideCdnaKernels : CdnaKernels<32> {
  static constexpr const char* kName = "portable-32x32";

  using DenseTiles = std::tuple<Tile<256, 128, 32, 4, 2, 2>>;
  using SparseTiles = std::tuple<Tile<128, 128, 64, 2, 2, 2>>;
};

/// For some and few columns: small enough for a compute unit to hold several blocks, which cover each other's loads.
struct NarrowCdnaKernels : CdnaKernels<16> {
  static constexpr const char* kName = "portable-16x16";

  using DenseTiles = std::tuple<Tile<64, 64, 64, 2, 2, 2>, Tile<64, 16, 64, 4, 1, 2>>;
  using SparseTiles = std::tuple<Tile<64, 64, 64, 2, 2, 2>, Tile<64, 16, 128, 4, 1, 2>>;
};

using PortableKernels = std::tuple<NarrowCdnaKernels, WideCdnaKernels>;

}  // namespace halftile::gpu::inline HALFTILE_TARGET
