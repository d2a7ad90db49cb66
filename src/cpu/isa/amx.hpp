// The vector side of the AMX kernels, which needs only AVX-512 F, BW, DQ and VL. The block sizes follow from the caches
// of Sapphire Rapids, with 48 KB in level 1 and 2 MB in level 2. They have not been measured.
#pragma once

#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/amx_product.hpp"

namespace halftile::detail::cpu {

/// `Instructions` must be local to its file, which keeps these functions local too.
template <class Instructions>
struct Amx : Avx512PairWords<Amx<Instructions>> {
  using Tiles = Instructions;

  static constexpr int kPieceSteps = 16;       ///< At 2 KB each, they stay in the level 1 cache.
  static constexpr int kFetchSteps = 8;        ///< How far the fetching of A runs ahead of its expansion
  static constexpr int kBlockBytes = 1 << 20;  ///< Of B, which stay in the level 2 cache
  /// It takes about 256 columns for the tiles to spend as long on a weight as memory does.
  static constexpr int kMaxCols = 512;
  static constexpr int kMaxRows = 768;
};

}  // namespace halftile::detail::cpu
