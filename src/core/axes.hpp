// Arrays of any rank, as kernels walk them.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/target.hpp>

namespace halftile::detail {

inline constexpr int kMaxAxes = 16;

/// A shape that `kArrays` arrays share, each with strides of its own. The fastest axis comes first.
template <int kArrays, int kMost = kMaxAxes>
struct Axes {
  struct Axis {
    std::int64_t size;
    std::int64_t strides[kArrays];
  };

  int rank = 1;
  std::int64_t count = 1;  ///< Of elements
  Axis at[kMost] = {Axis{1, {0}}};

  /// Where an array keeps the element with this index.
  [[nodiscard]] HALFTILE_HOST_DEVICE std::int64_t offset(std::int64_t index, int array = 0) const {
    if (rank == 1) return index * at[0].strides[array];
    std::int64_t offset = 0;
    HALFTILE_NO_UNROLL
    for (int i = 0; i < rank; ++i) {
      const std::int64_t rest = i + 1 < rank ? index / at[i].size : 0;
      offset += (index - rest * at[i].size) * at[i].strides[array];
      index = rest;
    }
    return offset;
  }

  [[nodiscard]] bool is_contiguous(int array = 0) const {
    std::int64_t expected = 1;
    for (int i = 0; i < rank; expected *= at[i++].size) {
      if (at[i].size > 1 && at[i].strides[array] != expected) return false;
    }
    return true;
  }

  /// Adds a slower axis, as part of the last one if every array runs on without a gap. False if there is no room.
  [[nodiscard]] bool append(const Axis& axis) {
    if (axis.size == 1) return true;
    Axis& last = at[rank - 1];
    bool runs_on = true;
    for (int i = 0; i < kArrays; ++i) runs_on &= axis.strides[i] == last.size * last.strides[i];
    if (count == 1) {
      last = axis;
    } else if (runs_on) {
      last.size *= axis.size;
    } else if (rank < kMost) {
      at[rank++] = axis;
    } else {
      return false;
    }
    count *= axis.size;
    return true;
  }
};

}  // namespace halftile::detail
