// The arithmetic of reductions, for every device.
//
// A line is cut into pieces whose length is a power of two. An operator merges the values within a piece, and its
// `Final` operator merges the pieces. Floats are added as a binary tree over their indices, padded with zeros:
//
//   ((x0 + x1) + (x2 + x3)) + ((x4 + x5) + (x6 + 0))
//
// Every piece is a subtree of it, so the cut changes no bit. The other operators give one result in any order.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/float16.hpp>

#include "core/reduce_problem.hpp"

namespace halftile::detail {

inline constexpr std::uint32_t kCanonicalNan = 0x7fc00000;

/// Maps elements to signed keys, of which the greatest wins. One kernel then serves min, max, argmin and argmax.
class Ranking {
 public:
  HALFTILE_HOST_DEVICE explicit Ranking(Reduction reduction)
      : flip_(reduction == Reduction::min || reduction == Reduction::argmin ? -1 : 0),
        // An index takes the two zeros as equal, and a value keeps them apart.
        mirror_(reduction == Reduction::min || reduction == Reduction::max ? 0x7fffffff : 0x80000000) {}

  // Both take single values or vectors.

  template <class Ints>
  [[nodiscard]] HALFTILE_HOST_DEVICE Ints integer_key(Ints x) const {
    return x ^ flip_;
  }

  template <class Ints = std::int32_t, class Words = std::uint32_t, class Floats>
  [[nodiscard]] HALFTILE_HOST_DEVICE Ints float_key(Floats x) const {
    const auto bits = kernel::bit_cast<Ints>(x);
    const Ints ordered = bits < 0 ? kernel::bit_cast<Ints>(mirror_ - kernel::bit_cast<Words>(x)) : bits;
    return x != x ? Ints{} + INT32_MAX : integer_key(ordered);  // NOLINT(misc-redundant-expression)
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE float float_of(std::int32_t key) const {
    const std::int32_t ordered = integer_key(key);
    const auto bits = static_cast<std::uint32_t>(ordered);
    return kernel::bit_cast<float>(key == INT32_MAX ? kCanonicalNan : ordered < 0 ? mirror_ - bits : bits);
  }

 private:
  std::int32_t flip_;
  std::uint32_t mirror_;
};

// A final operator also has `of_piece`, which takes the value of the piece that starts at an index, and `store`, which
// writes a line's result at an offset in the output.

struct FloatSum {
  using Value = float;
  using Final = FloatSum;
  static constexpr bool kOrdered = true;

  static HALFTILE_HOST_DEVICE Value identity() { return 0; }
  static HALFTILE_HOST_DEVICE Value merge(Value a, Value b) { return a + b; }
  static HALFTILE_HOST_DEVICE Value of_piece(Value sum, std::int64_t /*start*/) { return sum; }

  /// Padding turns a sum of -0 into +0, so one more zero makes the amount of padding irrelevant.
  static HALFTILE_HOST_DEVICE float canonical(Value sum) {
    return sum != sum ? kernel::bit_cast<float>(+kCanonicalNan) : sum + 0.0F;  // NOLINT(misc-redundant-expression)
  }

  static HALFTILE_HOST_DEVICE void store(const ReduceProblem& problem, std::int64_t offset, Value sum) {
    static_cast<float*>(problem.output)[offset] = canonical(sum);
  }
};

struct IntegerSum {
  using Value = std::uint64_t;  // Wraps without undefined behaviour.
  using Final = IntegerSum;
  static constexpr bool kOrdered = false;

  static HALFTILE_HOST_DEVICE Value identity() { return 0; }
  static HALFTILE_HOST_DEVICE Value merge(Value a, Value b) { return a + b; }
  static HALFTILE_HOST_DEVICE Value of_piece(Value sum, std::int64_t /*start*/) { return sum; }

  static HALFTILE_HOST_DEVICE void store(const ReduceProblem& problem, std::int64_t offset, Value sum) {
    static_cast<std::int64_t*>(problem.output)[offset] = static_cast<std::int64_t>(sum);
  }
};

/// The first of the greatest keys in a line.
struct Winner {
  struct Value {
    std::int64_t index;
    std::int64_t key;  ///< Wider than it needs, as padding would keep the value out of registers.
  };
  static constexpr bool kOrdered = false;

  static HALFTILE_HOST_DEVICE Value identity() { return {INT64_MAX, INT32_MIN}; }

  static HALFTILE_HOST_DEVICE Value merge(Value a, Value b) {
    const bool first = a.key > b.key || (a.key == b.key && a.index < b.index);
    return {first ? a.index : b.index, first ? a.key : b.key};
  }

  static HALFTILE_HOST_DEVICE Value of_piece(std::int64_t best, std::int64_t start) {
    return {start + ~static_cast<std::uint32_t>(best), best >> 32};
  }

  static HALFTILE_HOST_DEVICE void store(const ReduceProblem& problem, std::int64_t offset, Value best) {
    const Ranking ranking(problem.reduction);
    const auto key = static_cast<std::int32_t>(best.key);
    if (problem.reduction == Reduction::argmin || problem.reduction == Reduction::argmax) {
      static_cast<std::int64_t*>(problem.output)[offset] = best.index;
    } else if (problem.dtype == DType::i32) {
      static_cast<std::int32_t*>(problem.output)[offset] = ranking.integer_key(key);
    } else if (problem.dtype == DType::u8) {
      static_cast<std::uint8_t*>(problem.output)[offset] = static_cast<std::uint8_t>(ranking.integer_key(key));
    } else if (problem.dtype == DType::f32) {
      static_cast<float*>(problem.output)[offset] = ranking.float_of(key);
    } else {  // f16 or bf16, as `result_dtype` refuses any other type.
      static_cast<std::uint16_t*>(problem.output)[offset] = narrow(problem.dtype, ranking.float_of(key));
    }
  }

 private:
  /// For a value that the type holds exactly. It works on the bits, as the devices' conversions disagree on NaN, and
  /// clang removes a check for NaN around one.
  static HALFTILE_HOST_DEVICE std::uint16_t narrow(DType dtype, float value) {
    const auto bits = kernel::bit_cast<std::uint32_t>(value);
    if (dtype == DType::bf16) return bits >> 16;
    const std::uint32_t sign = bits >> 16 & 0x8000;
    const std::uint32_t magnitude = bits & 0x7fffffff;
    if (magnitude < 0x38800000) {  // Below 2^-14, an f16 counts units of 2^-24.
      return sign | static_cast<std::uint32_t>(kernel::bit_cast<float>(magnitude) * 0x1p24F);
    }
    const std::uint32_t rebias = magnitude >= 0x7f800000 ? 255 - 31 : 127 - 15;
    return sign | (magnitude - (rebias << 23)) >> 13;
  }
};

/// As `Winner` within a piece, in one word: the key above the complement of the index.
struct Extreme {
  using Value = std::int64_t;
  using Final = Winner;
  static constexpr bool kOrdered = false;

  static HALFTILE_HOST_DEVICE Value identity() { return INT64_MIN; }
  static HALFTILE_HOST_DEVICE Value merge(Value a, Value b) { return a > b ? a : b; }

  static HALFTILE_HOST_DEVICE Value of(std::int32_t key, std::uint32_t index) {
    return static_cast<Value>(static_cast<std::uint64_t>(key) << 32 | ~index);
  }
};

/// Calls `body` with the problem's operator.
template <class Body>
void with_operator(const ReduceProblem& problem, const Body& body) {
  if (problem.reduction != Reduction::sum) return body(Extreme{});
  if (!is_float(problem.dtype)) return body(IntegerSum{});
  body(FloatSum{});
}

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
