// What makes a problem several products that run in one launch: a batch, groups of tokens, or a gate.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/axes.hpp"

namespace halftile::detail {

/// The problem's own views are those of the first member.
struct Batch {
  enum Array : std::uint8_t { kA, kUp, kB, kD, kAddend, kBias, kArrays };
  static constexpr int kMostAxes = 6;

  /// Of one member's arrays from the first's, in bytes.
  struct Offsets {
    std::int64_t of[kArrays];
  };

  /// The members. Strides count bytes.
  Axes<kArrays, kMostAxes> axes{};
  /// Null, or for each member the end of the columns of B and D that it takes, in the device's memory. The members then
  /// differ only in A, `up` and the bias, and the columns that none takes become zero.
  const std::int32_t* group_ends = nullptr;
  /// With a gate, d = epilogue(a·b) * (up·b), element by element. `up` lies as `a` does.
  bool is_gated = false;
  const void* up = nullptr;

  [[nodiscard]] HALFTILE_HOST_DEVICE constexpr bool is_grouped() const { return group_ends != nullptr; }
  [[nodiscard]] constexpr bool is_one_product() const { return axes.count == 1 && !is_grouped() && !is_gated; }

  /// A GPU passes 32 bits, which it divides several times as fast.
  template <class Index>
  [[nodiscard]] HALFTILE_HOST_DEVICE Offsets offsets(Index member) const {
    Offsets offsets{};
    HALFTILE_NO_UNROLL
    for (int i = 0; i < axes.rank; ++i) {
      const auto size = static_cast<Index>(axes.at[i].size);
      HALFTILE_UNROLL
      for (int array = 0; array < kArrays; ++array) {
        offsets.of[array] += static_cast<std::int64_t>(member % size) * axes.at[i].strides[array];
      }
      member /= size;
    }
    return offsets;
  }

  /// Where a group ends that starts at `begin`, whatever the caller's number is: one that falls leaves it empty.
  [[nodiscard]] HALFTILE_HOST_DEVICE std::int64_t group_end(int member, std::int64_t begin, std::int64_t cols) const {
    const std::int64_t end = group_ends[member];
    return end < begin ? begin : end < cols ? end : cols;
  }

  /// For dᵀ = bᵀ·aᵀ, which groups and gates do not have.
  [[nodiscard]] constexpr Batch transposed() const {
    Batch swapped = *this;
    for (int i = 0; i < axes.rank; ++i) std::swap(swapped.axes.at[i].strides[kA], swapped.axes.at[i].strides[kB]);
    return swapped;
  }
};

/// An absent array has null data, and the offset 0.
template <class Pointee>
HALFTILE_HOST_DEVICE Pointee* advanced(Pointee* data, std::int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Pointee>, const std::byte, std::byte>;
  return static_cast<Byte*>(data) + bytes;
}

}  // namespace halftile::detail
