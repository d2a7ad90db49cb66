#pragma once

#include <array>
#include <bit>

#include "gpu/config.hpp"

namespace halftile::gpu::hopper {

struct Chip : gpu::Chip {
  /// How many clusters of 1, 2, 4 or 8 blocks run at once, with an SM for each block. A cluster must lie in one group
  /// of SMs, so large ones leave some unused.
  [[nodiscard]] int seats(int blocks) const { return clusters[std::countr_zero<unsigned>(blocks)]; }

  std::array<int, 4> clusters{};
};

}  // namespace halftile::gpu::hopper
