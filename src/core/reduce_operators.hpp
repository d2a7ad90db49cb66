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
#include "core/reduce_tree.hpp"

namespace halftile::detail {

/// The integers that are as wide as a float or a double, and the one NaN that a reduction gives.
template <class Real>
struct BitsOf {
  using Int = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;
  using Word = std::make_unsigned_t<Int>;
  static constexpr Int kGreatest = ~Word{0} >> 1;
  static constexpr Int kLeast = -kGreatest - 1;
  static constexpr Word kCanonicalNan = sizeof(Real) == 4 ? 0x7fc00000 : 0x7ff8000000000000;
};

/// Maps elements to signed keys, of which the greatest wins. One kernel then serves min, max, argmin and argmax.
template <class Real>
class Ranking {
 public:
  using Bits = BitsOf<Real>;
  using Int = typename Bits::Int;
  using Word = typename Bits::Word;

  HALFTILE_HOST_DEVICE explicit Ranking(Reduction reduction)
      : flip_(reduction == Reduction::min || reduction == Reduction::argmin ? -1 : 0),
        // An index takes the two zeros as equal, and a value keeps them apart.
        mirror_(reduction == Reduction::min || reduction == Reduction::max ? Bits::kGreatest : Bits::kLeast) {}

  // Both take single values or vectors.

  template <class Ints>
  [[nodiscard]] HALFTILE_HOST_DEVICE Ints integer_key(Ints x) const {
    return x ^ flip_;
  }

  template <class Ints = Int, class Words = Word, class Floats>
  [[nodiscard]] HALFTILE_HOST_DEVICE Ints float_key(Floats x) const {
    const auto bits = kernel::bit_cast<Ints>(x);
    const Ints ordered = bits < 0 ? kernel::bit_cast<Ints>(mirror_ - kernel::bit_cast<Words>(x)) : bits;
    return x != x ? Ints{} + Bits::kGreatest : integer_key(ordered);  // NOLINT(misc-redundant-expression)
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE Real float_of(Int key) const {
    const Int ordered = integer_key(key);
    const auto bits = static_cast<Word>(ordered);
    return kernel::bit_cast<Real>(key == Bits::kGreatest ? Bits::kCanonicalNan : ordered < 0 ? mirror_ - bits : bits);
  }

 private:
  Int flip_;
  Word mirror_;
};

/// The f16 or bf16 of a value that the type holds exactly. It works on the bits, as the devices' conversions disagree
/// on NaN, and clang removes a check for NaN around one.
HALFTILE_HOST_DEVICE std::uint16_t narrow_exactly(DType dtype, float value) {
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

// A final operator also has `of_piece`, which takes the value of the piece that starts at an index, and `store`, which
// writes a line's result at an offset in the output. `kWide` is `ReduceProblem::is_wide`.

template <class Real>
struct RealSum {
  using Value = Real;
  static constexpr bool kOrdered = true;
  static constexpr bool kWide = sizeof(Real) == 8;

  static HALFTILE_HOST_DEVICE Value identity() { return 0; }
  static HALFTILE_HOST_DEVICE Value merge(Value a, Value b) { return a + b; }
  static HALFTILE_HOST_DEVICE Value of_piece(Value sum, std::int64_t /*start*/) { return sum; }

  /// Padding turns a sum of -0 into +0, so one more zero makes the amount of padding irrelevant.
  static HALFTILE_HOST_DEVICE Real canonical(Value sum) {
    // NOLINTNEXTLINE(misc-redundant-expression)
    return sum != sum ? kernel::bit_cast<Real>(+BitsOf<Real>::kCanonicalNan) : sum + Real{0};
  }
};

struct FloatSum : RealSum<float> {
  using Final = FloatSum;

  static HALFTILE_HOST_DEVICE void store(const ReduceProblem& problem, std::int64_t offset, Value sum) {
    static_cast<float*>(problem.output)[offset] = canonical(sum);
  }
};

struct FloatMean : RealSum<float> {
  using Final = FloatMean;

  static HALFTILE_HOST_DEVICE void store(const ReduceProblem& problem, std::int64_t offset, Value sum) {
    store(problem.output, offset, sum, problem.mean);
  }

  /// Divides in f64, as f32 would round a large count.
  static HALFTILE_HOST_DEVICE void store(void* output, std::int64_t offset, Value sum, MeanOf of) {
    const auto mean = static_cast<float>(static_cast<double>(sum) / static_cast<double>(of.count));
    if (of.result_dtype == DType::f32) {
      static_cast<float*>(output)[offset] = canonical(mean);
      return;
    }
    const float rounded = of.result_dtype == DType::f16 ? kernel::to_float(kernel::from_float<kernel::Half>(mean))
                                                        : kernel::to_float(kernel::from_float<kernel::BFloat16>(mean));
    static_cast<std::uint16_t*>(output)[offset] = narrow_exactly(of.result_dtype, canonical(rounded));
  }
};

/// The sum or mean of f64, and the mean of i32 or i64.
struct DoubleSum : RealSum<double> {
  using Final = DoubleSum;

  static HALFTILE_HOST_DEVICE void store(const ReduceProblem& problem, std::int64_t offset, Value sum) {
    if (problem.reduction == Reduction::mean) sum /= static_cast<double>(problem.mean.count);
    static_cast<double*>(problem.output)[offset] = canonical(sum);
  }
};

struct IntegerSum {
  using Value = std::uint64_t;  // Wraps without undefined behaviour.
  using Final = IntegerSum;
  static constexpr bool kOrdered = false;
  static constexpr bool kWide = false;

  static HALFTILE_HOST_DEVICE Value identity() { return 0; }
  static HALFTILE_HOST_DEVICE Value merge(Value a, Value b) { return a + b; }
  static HALFTILE_HOST_DEVICE Value of_piece(Value sum, std::int64_t /*start*/) { return sum; }

  static HALFTILE_HOST_DEVICE void store(const ReduceProblem& problem, std::int64_t offset, Value sum) {
    static_cast<std::int64_t*>(problem.output)[offset] = static_cast<std::int64_t>(sum);
  }
};

/// The sum of i64, int8 or boolean, and the mean of bytes, whose sum is exact.
struct WideIntegerSum : IntegerSum {
  using Final = WideIntegerSum;
  static constexpr bool kWide = true;

  static HALFTILE_HOST_DEVICE void store(const ReduceProblem& problem, std::int64_t offset, Value sum) {
    if (problem.reduction == Reduction::sum) return IntegerSum::store(problem, offset, sum);
    DoubleSum::store(problem, offset, static_cast<double>(static_cast<std::int64_t>(sum)));
  }
};

/// The first of the greatest keys in a line.
struct Winner {
  struct Value {
    std::int64_t index;
    std::int64_t key;  ///< Wide even for a 32-bit key, as padding would keep the value out of registers.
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
    const Ranking<float> ranking(problem.reduction);
    const auto key = static_cast<std::int32_t>(best.key);
    if (problem.reduction == Reduction::argmin || problem.reduction == Reduction::argmax) {
      static_cast<std::int64_t*>(problem.output)[offset] = best.index;
    } else if (problem.dtype == DType::i32) {
      static_cast<std::int32_t*>(problem.output)[offset] = ranking.integer_key(key);
    } else if (problem.dtype == DType::u8) {
      static_cast<std::uint8_t*>(problem.output)[offset] = static_cast<std::uint8_t>(ranking.integer_key(key));
    } else if (problem.dtype == DType::f32) {
      static_cast<float*>(problem.output)[offset] = ranking.float_of(key);
    } else {  // f16 or bf16, as the other types are wide.
      static_cast<std::uint16_t*>(problem.output)[offset] = narrow_exactly(problem.dtype, ranking.float_of(key));
    }
  }
};

/// As `Winner` within a piece, in one word: the key above the complement of the index.
struct Extreme {
  using Value = std::int64_t;
  using Final = Winner;
  static constexpr bool kOrdered = false;
  static constexpr bool kWide = false;

  static HALFTILE_HOST_DEVICE Value identity() { return INT64_MIN; }
  static HALFTILE_HOST_DEVICE Value merge(Value a, Value b) { return a > b ? a : b; }

  static HALFTILE_HOST_DEVICE Value of(std::int32_t key, std::uint32_t index) {
    return static_cast<Value>(static_cast<std::uint64_t>(key) << 32 | ~index);
  }
};

/// As `Winner`, for f64, i64, int8 and boolean. The index within a piece has a word of its own.
struct WideExtreme : Winner {
  using Final = WideExtreme;
  static constexpr bool kWide = true;

  static HALFTILE_HOST_DEVICE Value identity() { return {INT64_MAX, INT64_MIN}; }
  static HALFTILE_HOST_DEVICE Value of(std::int64_t key, std::int64_t index) { return {index, key}; }
  static HALFTILE_HOST_DEVICE Value of_piece(Value best, std::int64_t start) { return {start + best.index, best.key}; }

  static HALFTILE_HOST_DEVICE void store(const ReduceProblem& problem, std::int64_t offset, Value best) {
    const Ranking<double> ranking(problem.reduction);
    if (problem.reduction == Reduction::argmin || problem.reduction == Reduction::argmax) {
      static_cast<std::int64_t*>(problem.output)[offset] = best.index;
    } else if (problem.dtype == DType::f64) {
      static_cast<double*>(problem.output)[offset] = ranking.float_of(best.key);
    } else if (problem.dtype == DType::i64) {
      static_cast<std::int64_t*>(problem.output)[offset] = ranking.integer_key(best.key);
    } else {
      static_cast<std::int8_t*>(problem.output)[offset] = static_cast<std::int8_t>(ranking.integer_key(best.key));
    }
  }
};

/// Calls `body` with the problem's operator.
template <class Body>
void with_operator(const ReduceProblem& problem, const Body& body) {
  const bool wide = problem.is_wide();
  if (!problem.adds()) return wide ? body(WideExtreme{}) : body(Extreme{});
  if (!problem.is_float_sum()) return wide ? body(WideIntegerSum{}) : body(IntegerSum{});
  if (wide) return body(DoubleSum{});
  problem.reduction == Reduction::mean ? body(FloatMean{}) : body(FloatSum{});
}

}  // namespace halftile::detail
