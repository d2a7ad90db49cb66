// The one form that every reduction reaches a back end in.
#pragma once

#include <cstdint>

#include <halftile/reduce.hpp>

#include "core/axes.hpp"
#include "core/types.hpp"

namespace halftile::detail {

/// What turns a sum into a mean. It is apart from the input's size and type, as that may hold partial sums.
struct MeanOf {
  std::int64_t count = 1;
  DType result_dtype = DType::f32;
};

/// Each line of the input gives one result.
struct ReduceProblem {
  static constexpr int kInput = 0;
  static constexpr int kOutput = 1;

  Reduction reduction;
  DType dtype;
  const void* input;
  void* output;
  /// The elements of a line, in row-major order if the result depends on it.
  Axes<1> along;
  /// Where the lines start, and where their results go; the axis with the closest lines comes first.
  Axes<2> lines;
  /// About how many blocks or tasks share the work, for tests and tuning. 0 leaves that to the back end.
  int shares = 0;
  MeanOf mean{};

  [[nodiscard]] bool adds() const { return reduction == Reduction::sum || reduction == Reduction::mean; }

  /// These alone depend on the order of their operations. A mean adds i32 and i64 as f64, so that they cannot wrap.
  [[nodiscard]] bool is_float_sum() const {
    return adds() && (is_float(dtype) || (reduction == Reduction::mean && size_of(dtype) > 1));
  }

  /// Whether it takes one of the operators on 64-bit elements.
  [[nodiscard]] bool is_wide() const {
    if (is_standard_float(dtype)) return false;
    return reduction == Reduction::mean || (dtype != DType::i32 && dtype != DType::u8);
  }

  /// Whether neighbours in memory belong to different lines, as in the sums of a row-major matrix's columns.
  [[nodiscard]] bool is_interleaved() const {
    return lines.count > 1 && distance(lines.at[0].strides[kInput]) < distance(along.at[0].strides[0]);
  }

  /// The axis of a line whose elements lie closest, without lying on each other.
  [[nodiscard]] int closest_axis() const {
    int closest = 0;
    for (int i = 1; i < along.rank; ++i) {
      const std::int64_t apart = distance(along.at[i].strides[0]);
      if (apart != 0 && apart < distance(along.at[closest].strides[0])) closest = i;
    }
    return closest;
  }

  /// Whether it adds all floats of an array in which neighbours in memory are far apart in row-major order.
  [[nodiscard]] bool is_transposed_sum() const {
    return adds() && is_float(dtype) && lines.count == 1 && closest_axis() > 0;
  }

  static std::int64_t distance(std::int64_t stride) { return stride < 0 ? -stride : stride; }
};

/// Checks a call.
ReduceProblem make_problem(Reduction reduction, const ConstArrayView& x, const ArrayView& out, const ReducedAxes& axes,
                           const Context& context);

}  // namespace halftile::detail
