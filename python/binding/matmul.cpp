#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "call.hpp"

namespace halftile::python {
namespace {

/// `weight` is a of `matmul`, and `x` is its b.
template <Operation kOperation>
void multiply(nb::handle x, nb::handle weight, nb::handle out, nb::handle bias, nb::handle addend,
              std::optional<std::string_view> activation, float alpha, float beta, DeviceName device,
              nb::handle allocate) {
  constexpr bool kLinear = kOperation == Operation::linear;
  const Array input(x, kLinear ? "x" : "b");
  Call call(input, device);
  const ConstMatrixView dense = call.matrix(input);
  const Operand factor = nb::isinstance<Sparse>(weight) ? Operand(nb::cast<const Sparse&>(weight).view)
                                                        : Operand(call.matrix(weight, kLinear ? "weight" : "a"));
  const MatrixView result = call.matrix(out, "out");
  const Epilogue epilogue{call.optional_matrix(addend, "addend"), call.optional_matrix(bias, "bias"),
                          activation ? find_activation(*activation) : Activation::none, alpha, beta};
  const auto workspace = [&](const Context& context) {
    return kLinear ? workspace_bytes(kOperation, dense, factor, result, epilogue, context)
                   : workspace_bytes(kOperation, factor, dense, result, epilogue, context);
  };
  call.run(allocate, workspace, [&](const Context& context) {
    if constexpr (kLinear) {
      linear(dense, factor, result, epilogue, context);
    } else {
      matmul(factor, dense, result, epilogue, context);
    }
  });
}

template <Operation kOperation>
void bind_product(nb::module_& module, const char* name) {
  module.def(name, multiply<kOperation>, nb::arg("x"), nb::arg("weight"), nb::arg("out"), nb::arg("bias").none(),
             nb::arg("addend").none(), nb::arg("activation").none(), nb::arg("alpha"), nb::arg("beta"),
             nb::arg("device").none(), nb::arg("allocate"));
}

}  // namespace

void bind_products(nb::module_& module) {
  bind_product<Operation::linear>(module, "linear");
  bind_product<Operation::matmul>(module, "matmul");
}

}  // namespace halftile::python
