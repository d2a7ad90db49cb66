// Checks on arrays of any rank. Each error names the argument as the caller knows it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <halftile/array.hpp>

#include "api/arguments.hpp"
#include "core/axes.hpp"
#include "core/fail.hpp"

namespace halftile::detail {

using Shape = std::vector<std::int64_t>;

/// "(3, 4)"
std::string text_of(const Shape& shape);

/// An array that has passed `check_input`.
struct ArrayArgument {
  ArrayArgument(const char* name, const ConstArrayView& view, Device device);

  void check_shape(const Shape& expected) const;

  Shape shape;
  /// One for each axis.
  Shape strides;
  /// For the checks on matrices: the same elements or, if they make no matrix, all memory from the lowest to the
  /// highest.
  Argument memory;
};

/// Merges axes, which are listed from the fastest to the slowest.
template <int kArrays, int kMost = kMaxAxes>
Axes<kArrays, kMost> make_axes(const std::vector<typename Axes<kArrays, kMost>::Axis>& list) {
  Axes<kArrays, kMost> axes;
  if (std::ranges::any_of(list, [](const auto& axis) { return axis.size == 0; })) {
    axes.count = axes.at[0].size = 0;
    return axes;
  }
  for (const auto& axis : list) {
    if (axes.append(axis)) continue;
    fail(Error::Kind::value, "more than ", kMost,
         " axes have gaps between them or are broadcast apart: make a contiguous copy of the full shape");
  }
  return axes;
}

}  // namespace halftile::detail
