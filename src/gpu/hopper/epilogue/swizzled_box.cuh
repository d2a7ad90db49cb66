#pragma once

#include <cstdint>

#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper {

/// Some columns of a 64x64 box of T with the 128-byte swizzle, moved from and to the lanes that hold them as
/// accumulators.
template <class T, bool kColumnMajor>
struct SwizzledBox {
  static_assert(sizeof(T) * tiled::kBoxCols == kLineBytes, "ldmatrix and stmatrix move 16-bit elements");

  int offset;
  int col;
  int first;  ///< From `first_matrices`.

  /// Calls `take(i, element)` for each of a thread's kCount elements.
  template <int kCount, class Take>
  HALFTILE_DEVICE void load(Take take) const {
    HALFTILE_UNROLL
    for (int group = 0; group < kCount / 8; ++group) {
      std::uint32_t pairs[4];
      kernel::sm80::ldmatrix<kColumnMajor>(pairs, matrices(group));
      HALFTILE_UNROLL
      for (int i = 0; i < 8; ++i) take(8 * group + i, kernel::unpack_pair<T>(pairs[i / 2], i % 2));
    }
  }

  template <int kCount>
  HALFTILE_DEVICE void store(const float (&values)[kCount]) const {
    HALFTILE_UNROLL
    for (int group = 0; group < kCount / 8; ++group) {
      std::uint32_t pairs[4];
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i)
        pairs[i] = kernel::pack_pair<T>(values[8 * group + 2 * i], values[8 * group + 2 * i + 1]);
      stmatrix<kColumnMajor>(matrices(group), pairs);
    }
  }

  /// Lane l addresses line l % 8 of 8x8 matrix l / 8; the four are a warp's 16 rows by 16 columns. All its addresses
  /// follow from this one: were more kept in registers, ptxas would take an activation's values one at a time.
  static HALFTILE_DEVICE int first_matrices() {
    const unsigned thread = warpgroup_thread();
    const unsigned row_chunk = thread / 32 * 2 + thread / 8 % 2;
    const unsigned col_chunk = thread / 16 % 2;
    const unsigned line = 8 * (kColumnMajor ? col_chunk : row_chunk) + thread % 8;
    return static_cast<int>(kLineBytes * line + 16 * ((kColumnMajor ? row_chunk : col_chunk) ^ thread % 8));
  }

  /// For a group of 16 columns.
  [[nodiscard]] HALFTILE_DEVICE int matrices(int group) const {
    const int at = col + 16 * group;
    return offset + (kColumnMajor ? first + kLineBytes * at : first ^ static_cast<int>(sizeof(T)) * at);
  }
};

}  // namespace halftile::gpu::hopper
