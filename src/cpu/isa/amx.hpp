// The vector side of the AMX kernels, which needs only AVX-512 F, BW, DQ and VL. The block sizes were measured on
// Sapphire Rapids and Emerald Rapids, which have 48 KB of cache in level 1 and 2 MB in level 2.
#pragma once

#include "cpu/isa/avx512.hpp"
#include "cpu/matmul/amx_product.hpp"

namespace halftile::detail::cpu {

/// `Instructions` must be local to its file, which keeps these functions local too.
template <class Instructions>
struct Amx : Avx512PairWords<Amx<Instructions>> {
  using Tiles = Instructions;

  static constexpr int kPieceSteps = 16;   ///< At 2 KB each, they stay in the level 1 cache.
  static constexpr int kStripSteps = 128;  ///< Two strips lie beside B in the level 2 cache.
  /// It takes about 256 columns for the tiles to spend as long on a weight of bf16 as memory does.
  static constexpr AmxBlocks kWideBlocks{.rows = 1024, .cols = 512, .b_bytes = 512 << 10};
  /// For int8, which has half the bytes, and f16, which has several times the work.
  static constexpr AmxBlocks kDeepBlocks{.rows = 1408, .cols = 256, .b_bytes = 1 << 20};
};

}  // namespace halftile::detail::cpu
