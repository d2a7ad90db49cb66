// Sums parked in shared memory just as the lanes held them, and read back as the epilogue's runs.
#pragma once

#include <halftile/kernel/epilogue.hpp>

#include "gpu/hopper/pipeline.cuh"

namespace halftile::gpu::hopper {

/// Fragments of 16x8 sums, column after column.
struct ParkedFragments {
  int base;
  int column_bytes;

  /// Where this lane's four sums of a fragment go.
  [[nodiscard]] HALFTILE_DEVICE int lane_offset(int strip, int column) const {
    return base + column * column_bytes + strip * kFragmentBytes + 16 * lane_index();
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE int offset(Position at) const {
    const unsigned row = at.row;
    const unsigned col = at.col;
    return base + static_cast<int>(col / 8 * column_bytes + row / 16 * kFragmentBytes + 64 * (row % 8) +
                                   16 * (col % 8 / 2) + 8 * (row / 8 % 2) + 4 * (col % 2));
  }

  /// values = the sum of the run at offset `first` in `count` sets of fragments that follow each other, in their order.
  static HALFTILE_DEVICE void read(int first, bool down, int count, int set_bytes,
                                   kernel::detail::Run::Values& values) {
    const auto add_sets = [&](auto load_pair) {
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float2 pair = load_pair(i);
        values[2 * i] = pair.x;
        values[2 * i + 1] = pair.y;
      }
      HALFTILE_NO_UNROLL
      for (int set = 1; set < count; ++set) {
        first += set_bytes;
        HALFTILE_UNROLL
        for (int i = 0; i < 4; ++i) {
          const float2 pair = load_pair(i);
          values[2 * i] += pair.x;
          values[2 * i + 1] += pair.y;
        }
      }
    };
    using kernel::load_shared;
    if (down) {
      add_sets([&](int i) {
        return float2{load_shared<float>(first + 128 * i), load_shared<float>(first + 128 * i + 64)};
      });
    } else {
      add_sets([&](int i) { return load_shared<float2>(first + 16 * i); });
    }
  }
};

}  // namespace halftile::gpu::hopper
