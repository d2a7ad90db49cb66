#include "api/array_arguments.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "core/join.hpp"

namespace halftile::detail {
namespace {

/// Keeps the products of sizes and strides far from overflow. Doubles are exact enough for that.
void check_extent(const char* name, const ConstArrayView& view) {
  if (!view.strides.empty() && view.strides.size() != view.shape.size()) {
    fail(Error::Kind::value, name, " has the shape ", text_of(view.shape), ", but ", view.strides.size(), " strides");
  }
  double count = 1;
  double reach = 0;
  for (std::size_t i = 0; i < view.shape.size(); ++i) {
    if (view.shape[i] < 0) fail(Error::Kind::value, name, " has a negative size: ", text_of(view.shape));
    const double size = std::max(static_cast<double>(view.shape[i]), 1.0);
    count *= size;
    if (!view.strides.empty()) reach += (size - 1) * std::abs(static_cast<double>(view.strides[i]));
  }
  if (std::max(count, reach) > 0x1p56) {
    fail(Error::Kind::value, name, " spans more than 2^56 elements: its shape is ", text_of(view.shape));
  }
}

/// An axis with one element or none gets the stride 0.
Shape strides_of(const ConstArrayView& view) {
  Shape strides(view.shape.size());
  std::int64_t contiguous = 1;
  for (std::size_t i = strides.size(); i-- > 0; contiguous *= view.shape[i]) {
    if (view.shape[i] > 1) strides[i] = view.strides.empty() ? contiguous : view.strides[i];
  }
  return strides;
}

ConstMatrixView as_matrix(const ConstArrayView& view, const Shape& strides) {
  std::vector<Axes<1>::Axis> list;
  for (std::size_t i = strides.size(); i-- > 0;) list.push_back({view.shape[i], {strides[i]}});
  const Axes<1> axes = make_axes<1>(list);
  if (axes.rank <= 2 || view.data == nullptr) {
    const std::int64_t rows = axes.rank == 1 ? 1 : axes.at[1].size;
    return {view.data, view.dtype, rows, axes.at[0].size, axes.at[1].strides[0], axes.at[0].strides[0], view.device};
  }
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
  for (const auto& axis : list) (axis.strides[0] < 0 ? lowest : highest) += (axis.size - 1) * axis.strides[0];
  return {.data = static_cast<const std::byte*>(view.data) + lowest * size_of(view.dtype),
          .dtype = view.dtype,
          .rows = 1,
          .cols = highest - lowest + 1,
          .device = view.device};
}

}  // namespace

std::string text_of(const Shape& shape) { return concat("(", join(shape), ")"); }

ArrayArgument::ArrayArgument(const char* name, const ConstArrayView& view, Device device)
    : shape(view.shape), memory{name, {}} {
  check_extent(name, view);
  strides = strides_of(view);
  memory.view = as_matrix(view, strides);
  check_input(memory, device);
}

void ArrayArgument::check_shape(const Shape& expected) const {
  if (shape == expected) return;
  fail(Error::Kind::value, memory.name, " must have the shape ", text_of(expected), ", but has ", text_of(shape));
}

}  // namespace halftile::detail
