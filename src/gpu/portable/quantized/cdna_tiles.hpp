// The instructions and tiles that the quantised kernel is built with for AMD CDNA.
#pragma once

#include <cstdint>
#include <tuple>

#include "gpu/portable/cdna_tiles.hpp"
#include "gpu/portable/quantized/mfma_policies.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// Each side of instruction has one tile. Waves do not stand side by side, so each code is expanded once.
template <class Named, int kSide, class ExpandingTile, class ByteTile>
struct QuantizedCdnaKernels : Named {
  template <DType kCode, class T, bool kSparse>
  using Expanding = ExpandingMfma<kCode, T, kSide, kSparse>;
  template <bool kSparse>
  using Int8 = ByteMfma<std::int8_t, kSide, kSparse>;
  template <bool kSparse>
  using Fp8 = Promoted<ByteMfma<kernel::Float8, kSide, kSparse>>;

  template <DType>
  using ExpandingTiles = std::tuple<ExpandingTile>;
  using ByteTiles = std::tuple<ByteTile>;

  /// For the batched kernel, which also takes 16-bit weights. A step is 128 bytes of each token.
  template <bool kQuantized, int kTokenBytes>
  using BatchedTiles = std::tuple<Tile<128, ByteTile::kN, 128 / kTokenBytes, 4, 1, 2>>;
};

using QuantizedKernels =
    std::tuple<QuantizedCdnaKernels<NarrowCdnaKernels, 16, Tile<64, 16, 128, 4, 1, 2>, Tile<64, 16, 128, 4, 1, 2>>,
               QuantizedCdnaKernels<WideCdnaKernels, 32, Tile<128, 64, 64, 4, 1, 2>, Tile<128, 64, 128, 4, 1, 2>>>;

}  // namespace halftile::gpu::inline HALFTILE_TARGET
