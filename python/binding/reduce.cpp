#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "call.hpp"

namespace halftile::python {
namespace {

std::string_view result_spelling(Reduction reduction, std::string_view dtype) {
  return spelling_of(result_dtype(reduction, parse_dtype(dtype, "x")));
}

/// The addresses from an array's lowest byte to past its highest.
std::pair<std::intptr_t, std::intptr_t> extent_of(const Array& array) {
  auto low = reinterpret_cast<std::intptr_t>(array.data);
  std::intptr_t high = low + size_of(array.dtype);
  for (int axis = 0; axis < array.rank; ++axis) {
    (array.strides[axis] < 0 ? low : high) += (array.shape[axis] - 1) * array.strides[axis] * size_of(array.dtype);
  }
  return {low, high};
}

/// Each axis must step over all that the faster ones span.
void check_no_self_overlap(const Array& array) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (int axis = 0; axis < array.rank; ++axis) {
    if (array.shape[axis] == 0) return;
    if (array.shape[axis] > 1) axes.emplace_back(std::abs(array.strides[axis]), array.shape[axis]);
  }
  std::ranges::sort(axes);
  std::int64_t span = 1;
  for (const auto& [stride, size] : axes) {
    if (stride < span)
      throw Error(Error::Kind::value, "the elements of out overlap each other: pass an array of its own");
    span += (size - 1) * stride;
  }
}

/// Whether an operation on `x` can write straight to `out`. If not, the caller copies its result there.
bool is_contiguous_and_apart(nb::handle out, nb::handle x) {
  const Array result(out, "out");
  check_no_self_overlap(result);
  std::int64_t stride = 1;
  for (int axis = result.rank - 1; axis >= 0; stride *= result.shape[axis--]) {
    if (result.shape[axis] > 1 && result.strides[axis] != stride) return false;
  }
  const auto [low, high] = extent_of(result);
  const auto [x_low, x_high] = extent_of(Array(x, "x"));
  return high <= x_low || x_high <= low;
}

void reduce_array(Reduction reduction, nb::handle x, nb::handle out, std::optional<std::vector<int>> listed,
                  DeviceName device, nb::handle allocate) {
  const Array array(x, "x");
  Call call(array, device);
  const ConstArrayView input = call.input(array);
  const ArrayView result = call.result(out);
  const ReducedAxes axes = listed ? ReducedAxes(*std::move(listed)) : ReducedAxes();
  call.run(
      allocate, [&](const Context& context) { return workspace_bytes(reduction, input, result, axes, context); },
      [&](const Context& context) { reduce(reduction, input, result, axes, context); });
}

}  // namespace

void bind_reductions(nb::module_& module) {
  using namespace nb::literals;
  nb::enum_<Reduction>(module, "Reduction")
      .value("sum", Reduction::sum)
      .value("min", Reduction::min)
      .value("max", Reduction::max)
      .value("argmin", Reduction::argmin)
      .value("argmax", Reduction::argmax)
      .value("mean", Reduction::mean);
  module.def("result_dtype", result_spelling);
  module.def("is_contiguous_and_apart", is_contiguous_and_apart);
  module.def("reduce", reduce_array, "reduction"_a, "x"_a, "out"_a, "axes"_a.none(), "device"_a.none(), "allocate"_a);
}

}  // namespace halftile::python
