#pragma once

#include <cstdint>

#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper {

/// What a producer loads: some steps along K of the tile that starts at `corner` of d.
struct WorkTile {
  Position corner;
  int first_step;
  int steps;

  /// For each of the tile's blocks of rows: which 64 rows of its weight it is, and that weight's bytes from A.
  [[nodiscard]] HALFTILE_DEVICE unsigned band(int block) const {
    return static_cast<unsigned>(corner.row) / kBlockRows + block;
  }
  [[nodiscard]] static HALFTILE_DEVICE std::int64_t weight(int /*block*/) { return 0; }
};

}  // namespace halftile::gpu::hopper
