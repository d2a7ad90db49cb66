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
    return base + (column * strips + strip) * kFragmentBytes + 16 * lane_index();
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE int offset(Position at) const {
    const unsigned row = at.row;
    const unsigned col = at.col;
    return base + static_cast<int>((col / 8 * strips + row / 16) * kFragmentBytes + 64 * (row % 8) +
                                   16 * (col % 8 / 2) + 8 * (row / 8 % 2) + 4 * (col % 2));
  }

  /// values = the sum of the run at offset `first` in `count` sets of fragments that follow each other, in their order.
  static HALFTILE_DEVICE void read(int first, bool down, int count, int set_bytes, kernel::Run::Values& values) {
    const auto read_sets = [&](int next_bytes, int pair_bytes) {
      const auto element = [&](int i) {
        return kernel::load_shared<float>(first + i / 2 * pair_bytes + i % 2 * next_bytes);
      };
      HALFTILE_UNROLL
      for (int i = 0; i < kernel::Run::kLength; ++i) values[i] = element(i);
      HALFTILE_NO_UNROLL
      for (int set = 1; set < count; ++set) {
        first += set_bytes;
        HALFTILE_UNROLL
        for (int i = 0; i < kernel::Run::kLength; ++i) values[i] += element(i);
      }
    };
    if (down) {
      read_sets(64, 128);
    } else {
      read_sets(4, 16);
    }
  }
};

}  // namespace halftile::gpu::hopper
