// Merges values as a binary tree over their indices, with an operator of reduce_operators.hpp.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/target.hpp>

namespace halftile::detail {

/// An operator as a function object.
template <class Op>
struct Merge {
  HALFTILE_HOST_DEVICE auto operator()(typename Op::Value a, typename Op::Value b) const { return Op::merge(a, b); }
};

/// The tree over `leaf(first)` to `leaf(first + kCount - 1)`.
template <class Op, int kCount, class Leaf>
HALFTILE_HOST_DEVICE typename Op::Value tree_of(int first, const Leaf& leaf) {
  if constexpr (kCount == 1) {
    return leaf(first);
  } else {
    const typename Op::Value left = tree_of<Op, kCount / 2>(first, leaf);
    return Op::merge(left, tree_of<Op, kCount / 2>(first + kCount / 2, leaf));
  }
}

/// Merges a series of fewer than 2^kLevels subtrees of one size into their tree. It works as a binary counter does:
/// level i holds the merged value of 2^i of them, which waits for its right neighbour.
template <class Op, int kLevels>
class Cascade {
 public:
  using Value = typename Op::Value;
  using Count = std::conditional_t<(kLevels < 32), int, std::int64_t>;

  /// `position` counts from 0.
  HALFTILE_HOST_DEVICE void push(Count position, Value value) {
    if constexpr (Op::kOrdered) {
      carry<0>(position, value);
    } else {
      levels_[0] = Op::merge(position == 0 ? Op::identity() : levels_[0], value);
    }
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE Value total(Count count) const {
    if constexpr (Op::kOrdered) {
      return gather<0>(count, Op::identity());
    } else {
      return count == 0 ? Op::identity() : levels_[0];
    }
  }

 private:
  /// With constant indices, the levels can stay in a GPU's registers.
  template <int kLevel>
  HALFTILE_HOST_DEVICE void carry(Count position, Value value) {
    if constexpr (kLevel + 1 < kLevels) {
      if ((position >> kLevel & 1) != 0) carry<kLevel + 1>(position, Op::merge(levels_[kLevel], value));
    }
    levels_[kLevel] = value;  // After a carry, this level is not read until it is written again.
  }

  template <int kLevel>
  [[nodiscard]] HALFTILE_HOST_DEVICE Value gather(Count count, Value right) const {
    if ((count >> kLevel & 1) != 0) right = Op::merge(levels_[kLevel], right);
    if constexpr (kLevel + 1 < kLevels) {
      if (count >> (kLevel + 1) != 0) return gather<kLevel + 1>(count, right);
    }
    return right;
  }

  Value levels_[Op::kOrdered ? kLevels : 1];
};

}  // namespace halftile::detail
