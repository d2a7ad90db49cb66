#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "quantized.hpp"

namespace halftile::python {
namespace {

/// Packed matrices in the bytes of a Python array, which the first of them keeps alive.
struct Stack {
  nb::object first;
  StackView view;
};

std::optional<Weight> packed_weight(nb::handle lent) {
  if (nb::isinstance<Sparse>(lent)) return nb::cast<const Sparse&>(lent).view;
  if (nb::isinstance<Prepacked>(lent)) return nb::cast<const Prepacked&>(lent).view;
  return {};
}

void make_stack(Stack* self, nb::handle first, std::int64_t count, std::int64_t stride_bytes) {
  const std::optional<Weight> weight = packed_weight(first);
  if (!weight) throw Error(Error::Kind::type, "a stack is made of packed matrices");
  new (self) Stack{nb::borrow(first), {*weight, count, stride_bytes}};
}

/// A dense array has two dimensions or three.
StackView stack_of(const Call& call, nb::handle lent, const char* name) {
  if (nb::isinstance<Stack>(lent)) return nb::cast<const Stack&>(lent).view;
  if (const auto weight = packed_weight(lent)) return {*weight};
  const Array array(lent, name);
  if (array.rank != 3) return {ConstMatrixView(call.matrix(array))};
  const auto [data, dtype, shape, strides, device] = call.input(array);
  return {ConstMatrixView{data, dtype, shape[1], shape[2], strides[1], strides[2], device}, shape[0],
          strides[0] * size_of(dtype)};
}

ArrayOperand left_factor(const Call& call, nb::handle lent) {
  if (nb::isinstance<Stack>(lent)) return nb::cast<const Stack&>(lent).view;
  if (nb::isinstance<Sparse>(lent)) return nb::cast<const Sparse&>(lent).view;
  if (nb::isinstance<Prepacked>(lent)) return nb::cast<const Prepacked&>(lent).view;
  return call.input(Array(lent, "a"));
}

std::optional<ConstArrayView> optional_array(const Call& call, nb::handle lent, const char* name) {
  if (lent.is_none()) return {};
  return call.input(Array(lent, name));
}

Activation activation_of(std::optional<std::string_view> spelling) {
  return spelling ? find_activation(*spelling) : Activation::none;
}

void multiply_arrays(nb::handle a, nb::handle b, nb::handle out, nb::handle bias, nb::handle addend,
                     std::optional<std::string_view> activation, float alpha, float beta, DeviceName device,
                     nb::handle allocate) {
  const Array input(b, "b");
  Call call(input, device);
  const ArrayOperand left = left_factor(call, a);
  const ConstArrayView right = call.input(input);
  const ArrayView result = call.result(out);
  const ArrayEpilogue epilogue{optional_array(call, addend, "addend"), optional_array(call, bias, "bias"),
                               activation_of(activation), alpha, beta};
  call.run(
      allocate, [&](const Context& context) { return workspace_bytes(left, right, result, epilogue, context); },
      [&](const Context& context) { matmul(left, right, result, epilogue, context); });
}

/// With `scaling`, `x` holds codes.
void run_layer(nb::handle x, nb::handle scaling, nb::handle weights, nb::handle up, nb::handle offsets, nb::handle out,
               nb::handle bias, nb::handle addend, std::optional<std::string_view> activation, float alpha, float beta,
               bool fast_accumulation, DeviceName device, nb::handle allocate) {
  const Array input(x, "x");
  Call call(input, device);
  call.set_fast_accumulation(fast_accumulation);
  const Activations tokens = activations_of(call, input, scaling);
  const Layer layer{stack_of(call, weights, up.is_none() ? "weights" : "gate"),
                    up.is_none() ? std::nullopt : std::optional(stack_of(call, up, "up")),
                    optional_array(call, offsets, "offsets")};
  const MatrixView result = call.matrix(out, "out");
  const Epilogue epilogue{call.optional_matrix(addend, "addend"), call.optional_matrix(bias, "bias"),
                          activation_of(activation), alpha, beta};
  call.run(
      allocate, [&](const Context& context) { return workspace_bytes(tokens, layer, result, epilogue, context); },
      [&](const Context& context) { linear(tokens, layer, result, epilogue, context); });
}

}  // namespace

void bind_batches(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Stack>(module, "Stack").def("__init__", make_stack);
  module.def("batched_matmul", multiply_arrays, "a"_a, "b"_a, "out"_a, "bias"_a.none(), "addend"_a.none(),
             "activation"_a.none(), "alpha"_a, "beta"_a, "device"_a.none(), "allocate"_a);
  module.def("layer", run_layer, "x"_a, "scaling"_a.none(), "weights"_a, "up"_a.none(), "offsets"_a.none(), "out"_a,
             "bias"_a.none(), "addend"_a.none(), "activation"_a.none(), "alpha"_a, "beta"_a, "fast_accumulation"_a,
             "device"_a.none(), "allocate"_a);
}

}  // namespace halftile::python
