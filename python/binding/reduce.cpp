#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "call.hpp"

namespace halftile::python {
namespace {

std::string_view result_spelling(Reduction reduction, std::string_view dtype) {
  return spelling_of(result_dtype(reduction, parse_dtype(dtype, "x")));
}

void reduce_array(Reduction reduction, nb::handle x, nb::handle out, std::optional<int> axis, DeviceName device,
                  nb::handle allocate) {
  const Array array(x, "x");
  Call call(array, device);
  const ConstArrayView input = call.input(array);
  const ArrayView result = call.result(out);
  call.run(
      allocate, [&](const Context& context) { return workspace_bytes(reduction, input, result, axis, context); },
      [&](const Context& context) { reduce(reduction, input, result, axis, context); });
}

}  // namespace

void bind_reductions(nb::module_& module) {
  using namespace nb::literals;
  nb::enum_<Reduction>(module, "Reduction")
      .value("sum", Reduction::sum)
      .value("min", Reduction::min)
      .value("max", Reduction::max)
      .value("argmin", Reduction::argmin)
      .value("argmax", Reduction::argmax);
  module.def("result_dtype", result_spelling);
  module.def("reduce", reduce_array, "reduction"_a, "x"_a, "out"_a, "axis"_a.none(), "device"_a.none(), "allocate"_a);
}

}  // namespace halftile::python
