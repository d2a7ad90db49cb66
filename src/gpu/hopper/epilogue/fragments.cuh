// Accumulators in shared memory just as the lanes held them, and read back as the epilogue's runs.
#pragma once

#include <halftile/kernel/epilogue.hpp>

#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper {

/// Fragments of 16x8 accumulators, column after column.
struct FragmentBuffer {
  int base;
  int column_bytes;

  /// Where this lane's four values of a fragment go.
  [[nodiscard]] HALFTILE_DEVICE int lane_offset(int row, int column) const {
    return base + column * column_bytes + row * kFragmentBytes + 16 * lane_index();
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE int offset(Position at) const {
    const unsigned row = at.row;
    const unsigned col = at.col;
    return base + static_cast<int>(col / 8 * column_bytes + row / 16 * kFragmentBytes + 64 * (row % 8) +
                                   16 * (col % 8 / 2) + 8 * (row / 8 % 2) + 4 * (col % 2));
  }

  /// values = the sum, in order, of the run at offset `first` in `count` partial sums that lie one after the other.
  static HALFTILE_DEVICE void add_up(int first, bool down, int count, int partial_bytes,
                                     kernel::detail::Run::Values& values) {
    const auto add_partials = [&](auto load_pair) {
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float2 pair = load_pair(i);
        values[2 * i] = pair.x;
        values[2 * i + 1] = pair.y;
      }
      HALFTILE_NO_UNROLL
      for (int partial = 1; partial < count; ++partial) {
        first += partial_bytes;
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
      add_partials([&](int i) {
        return float2{load_shared<float>(first + 128 * i), load_shared<float>(first + 128 * i + 64)};
      });
    } else {
      add_partials([&](int i) { return load_shared<float2>(first + 16 * i); });
    }
  }
};

}  // namespace halftile::gpu::hopper
