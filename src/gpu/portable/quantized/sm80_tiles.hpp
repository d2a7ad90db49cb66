// The instructions and tiles that the quantised kernel is built with for NVIDIA GPUs.
#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>

#include "gpu/portable/quantized/mma_policies.hpp"
#include "gpu/portable/sm80_tiles.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Tiles go from many tokens to few. The last has few rows, so that most weights fill the chip without splitting K,
/// which costs two microseconds. Timed on an H100, but for the batched ones.
struct QuantizedSm80Kernels : Sm80Kernels {
  template <DType kCode, class T, bool kSparse>
  using Expanding = ExpandingMma<kCode, T, kSparse>;
  template <bool kSparse>
  using Int8 = ByteMma<std::int8_t, kSparse>;
  template <bool kSparse>
  using Fp8 = Fp8Mma<kSparse>;

  // Waves do not stand side by side, so each code is expanded once.
  using Int4Tiles = std::tuple<Tile<128, 128, 64, 4, 1, 4>, Tile<64, 64, 128, 2, 1, 3, 2>,
                               Tile<64, 16, 256, 1, 1, 4, 4>, WithProducers<Tile<32, 16, 512, 1, 1, 4, 8>>>;
  using EightBitTiles = std::tuple<Tile<128, 128, 64, 4, 1, 3>, Tile<64, 16, 256, 2, 1, 3, 4>,
                                   WithProducers<Tile<32, 16, 256, 2, 1, 6, 4>>>;
  template <DType kCode>
  using ExpandingTiles = std::conditional_t<kCode == DType::int4, Int4Tiles, EightBitTiles>;

  using ByteTiles = std::tuple<Tile<128, 128, 128, 4, 2, 3>, Tile<64, 16, 256, 4, 1, 4, 2>,
                               WithProducers<Tile<32, 16, 512, 2, 1, 4, 4>>>;

  /// For the batched kernel, which also takes 16-bit weights. A step is 128 bytes of each token.
  template <bool kQuantized, int kTokenBytes>
  using BatchedTiles =
      std::tuple<Tile<128, kQuantized ? 64 : 128, 128 / kTokenBytes, kQuantized ? 4 : 2, kQuantized ? 1 : 2, 3>,
                 Tile<128, 16, 128 / kTokenBytes, 4, 1, 4>>;
};

using QuantizedKernels = std::tuple<QuantizedSm80Kernels>;

}  // namespace halftile::gpu::inline HALFTILE_TARGET
