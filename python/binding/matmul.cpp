#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "quantized.hpp"

namespace halftile::python {
namespace {

Epilogue make_epilogue(const Call& call, nb::handle bias, nb::handle addend, std::optional<std::string_view> activation,
                       float alpha, float beta) {
  return {call.optional_matrix(addend, "addend"), call.optional_matrix(bias, "bias"),
          activation ? find_activation(*activation) : Activation::none, alpha, beta};
}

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
  const Epilogue epilogue = make_epilogue(call, bias, addend, activation, alpha, beta);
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

/// With `scaling`, `x` holds codes.
template <Operation kOperation>
void multiply_quantized(nb::handle x, nb::handle scaling, const Prepacked& weight, nb::handle out, nb::handle bias,
                        nb::handle addend, std::optional<std::string_view> activation, float alpha, float beta,
                        bool fast_accumulation, DeviceName device, nb::handle allocate) {
  constexpr bool kLinear = kOperation == Operation::linear;
  const Array input(x, kLinear ? "x" : "b");
  Call call(input, device);
  call.set_fast_accumulation(fast_accumulation);
  const Activations tokens = activations_of(call, input, scaling);
  const MatrixView result = call.matrix(out, "out");
  const Epilogue epilogue = make_epilogue(call, bias, addend, activation, alpha, beta);
  const auto workspace = [&](const Context& context) {
    return workspace_bytes(kOperation, weight.view, tokens, result, epilogue, context);
  };
  call.run(allocate, workspace, [&](const Context& context) {
    if constexpr (kLinear) {
      linear(tokens, weight.view, result, epilogue, context);
    } else {
      matmul(weight.view, tokens, result, epilogue, context);
    }
  });
}

template <Operation kOperation>
void bind_product(nb::module_& module, const char* name, const char* quantized_name) {
  using namespace nb::literals;
  module.def(name, multiply<kOperation>, "x"_a, "weight"_a, "out"_a, "bias"_a.none(), "addend"_a.none(),
             "activation"_a.none(), "alpha"_a, "beta"_a, "device"_a.none(), "allocate"_a);
  module.def(quantized_name, multiply_quantized<kOperation>, "x"_a, "scaling"_a.none(), "weight"_a, "out"_a,
             "bias"_a.none(), "addend"_a.none(), "activation"_a.none(), "alpha"_a, "beta"_a, "fast_accumulation"_a,
             "device"_a.none(), "allocate"_a);
}

}  // namespace

void bind_products(nb::module_& module) {
  bind_product<Operation::linear>(module, "linear", "quantized_linear");
  bind_product<Operation::matmul>(module, "matmul", "quantized_matmul");
}

}  // namespace halftile::python
