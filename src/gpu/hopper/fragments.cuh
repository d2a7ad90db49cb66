// Sums parked in shared memory just as the lanes held them, and read back as the epilogue's runs.
#pragma once

#include <halftile/kernel/epilogue.hpp>

#include "gpu/hopper/pipeline.cuh"

namespace halftile::gpu::hopper {

/// Fragments of 16x8 sums, column after column.
struct ParkedFragments {
  int base;
  int strips;  ///< Fragments in a column.

  /// Where this lane's four sums of a fragment go.
  [[nodiscard]] HALFTILE_DEVICE int lane_offset(int strip, int column) const {
    return base + (column * strips + strip) * kFragmentBytes + 16 * (thread_index() % 32);
  }

  /// values = the sum of the run at `at` in `count` sets of fragments that follow each other, in their order.
  HALFTILE_DEVICE void read(Position at, bool down, int count, int set_bytes, kernel::Run::Values& values) const {
    const unsigned row = at.row;
    const unsigned col = at.col;
    int first = base + static_cast<int>((col / 8 * strips + row / 16) * kFragmentBytes + 64 * (row % 8) +
                                        16 * (col % 8 / 2) + 8 * (row / 8 % 2) + 4 * (col % 2));
    const int next_bytes = down ? 64 : 4;
    const int pair_bytes = down ? 128 : 16;
    HALFTILE_UNROLL
    for (float& value : values) value = -0.0F;
    HALFTILE_NO_UNROLL
    for (int set = 0; set < count; ++set, first += set_bytes) {
      HALFTILE_UNROLL
      for (int i = 0; i < kernel::Run::kLength; ++i) {
        values[i] += kernel::load_shared<float>(first + i / 2 * pair_bytes + i % 2 * next_bytes);
      }
    }
  }
};

}  // namespace halftile::gpu::hopper
