// The one form that every reduction reaches a back end in.
#pragma once

#include <cstdint>
#include <optional>

#include <halftile/reduce.hpp>

#include "core/axes.hpp"

namespace halftile::detail {

/// Each line of the input gives one result.
struct ReduceProblem {
  static constexpr int kInput = 0;
  static constexpr int kOutput = 1;

  Reduction reduction;
  DType dtype;
  const void* input;
  void* output;
  /// The elements of a line. Only a whole array's line has more than one axis.
  Axes<1> along;
  /// Where the lines start, and where their results go; the axis with the closest lines comes first.
  Axes<2> lines;
  /// About how many blocks or tasks share the work, for tests and tuning. 0 leaves that to the back end.
  int shares = 0;

  /// These alone depend on the order of their operations.
  [[nodiscard]] bool is_float_sum() const { return reduction == Reduction::sum && is_float(dtype); }

  /// Whether neighbours in memory belong to different lines, as in the sums of a row-major matrix's columns.
  [[nodiscard]] bool is_interleaved() const {
    const auto distance = [](std::int64_t stride) { return stride < 0 ? -stride : stride; };
    return lines.count > 1 && distance(lines.at[0].strides[kInput]) < distance(along.at[0].strides[0]);
  }
};

/// Checks a call.
ReduceProblem make_problem(Reduction reduction, const ConstArrayView& x, const ArrayView& out, std::optional<int> axis,
                           const Context& context);

}  // namespace halftile::detail
