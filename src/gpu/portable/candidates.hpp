// The portable kernel's tiles, the splits of K that are worth trying with each, and their cost.
#pragma once

#include "gpu/select/kernel_table.hpp"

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
  static constexpr int kProducerWaves = 0;
};

/// For the quantised kernel: four more waves only copy, while the others only multiply. A wave that starts copies
/// stalls on them, and where an SM has a single block, no other covers that. Its registers keep it the only one.
template <class Base>
struct WithProducers : Base {
  static constexpr int kProducerWaves = 4;
};

/// A tile policy, as values.
struct PortableTile {
  int rows;
  int cols;
  int depth;
  int stages;
  bool has_producers = false;
};

/// Across one member of a batch or, as each starts a new tile, across all groups and the columns after them.
std::int64_t most_column_tiles(const Problem& problem, int tile_cols);

void portable_candidates(const Chip& chip, const Problem& problem, PortableTile tile, const VisitConfig& visit);

/// In microseconds.
double portable_cost(const Chip& chip, const Problem& problem, PortableTile tile, int splits);

}  // namespace halftile::gpu
