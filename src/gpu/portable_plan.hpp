// The portable kernel's tiles, and their cost model.
#pragma once

#include "gpu/config.hpp"

namespace halftile::gpu {

/// A tile policy of the portable kernel.
template <int kRows, int kCols, int kDepth, int kWavesDown, int kWavesAcross, int kStageCount, int kWavesAlong = 1>
struct Tile {
  static constexpr int kM = kRows;
  static constexpr int kN = kCols;
  static constexpr int kK = kDepth;
  static constexpr int kWavesM = kWavesDown;
  static constexpr int kWavesN = kWavesAcross;
  static constexpr int kWavesK = kWavesAlong;
  static constexpr int kStages = kStageCount;
};

/// A tile policy, as values.
struct PortableTile {
  int rows;
  int cols;
  int depth;
  int stages;
};

/// Offers the tile with each number of K splits that is worth trying.
void propose_portable(const Chip& chip, const Problem& problem, PortableTile tile, const Family::Offer& offer);

}  // namespace halftile::gpu
