// Checks a linear call with experts or a gate, and reduces it to a Problem.
#include <halftile/batch.hpp>

#include "api/array_arguments.hpp"
#include "api/make_problem.hpp"
#include "api/quantized_arguments.hpp"
#include "api/weights.hpp"

namespace halftile {
namespace {

using detail::Argument;
using detail::Batch;
using detail::fail;
using detail::Problem;

std::string text_of(const Weight& weight) {
  const auto* quantized = std::get_if<QuantizedMatrixView>(&weight);
  const bool is_sparse =
      std::holds_alternative<SparseView>(weight) || (quantized != nullptr && quantized->format.sparse);
  std::string text = detail::concat(is_sparse ? "2:4 " : "dense ", name(detail::outline_of(weight).dtype));
  if (quantized == nullptr) return text;
  const QuantizedFormat& format = quantized->format;
  return detail::concat(text, " ", detail::describe(format.granularity), " with ", name(format.scale_dtype), " scales",
                        format.zero_points ? " and zero points" : "");
}

/// One kernel loads both, so they must differ only in their place.
void check_alike(const StackView& gate, const StackView& up) {
  const ConstMatrixView a = detail::outline_of(gate.first);
  const ConstMatrixView b = detail::outline_of(up.first);
  if (gate.count != up.count) fail(Error::Kind::value, "gate has ", gate.count, " weights, but up has ", up.count);
  if (a.rows != b.rows || a.cols != b.cols) {
    fail(Error::Kind::value, "gate is ", detail::shape_of(a), ", but up is ", detail::shape_of(b));
  }
  const auto* quantized = std::get_if<QuantizedMatrixView>(&gate.first);
  if (gate.first.index() != up.first.index() || a.dtype != b.dtype ||
      (quantized != nullptr && quantized->format != std::get<QuantizedMatrixView>(up.first).format)) {
    fail(Error::Kind::type, "gate and up must have one format, but gate is ", text_of(gate.first), " and up is ",
         text_of(up.first), quantized != nullptr ? ": quantise both alike, and give prepack the same `sparse`" : "");
  }
  if (!detail::is_empty(a) &&
      ((a.rows > 1 && a.row_stride != b.row_stride) || (a.cols > 1 && a.col_stride != b.col_stride))) {
    fail(Error::Kind::value, "gate and up must have the same strides: make both contiguous");
  }
}

Argument check_offsets(const ConstArrayView& view, std::int64_t count, Device device) {
  const detail::ArrayArgument offsets("offsets", view, device);
  if (view.dtype != DType::i32)
    fail(Error::Kind::type, "offsets must be i32, but is ", name(view.dtype),
         ": give cumsum the type int32, or convert them");
  offsets.check_shape({count});
  if (count > 1 && offsets.strides[0] != 1) fail(Error::Kind::value, "offsets must be contiguous");
  if (count > INT32_MAX) fail(Error::Kind::value, "there can be at most ", INT32_MAX, " groups");
  return offsets.memory;
}

}  // namespace

Problem detail::make_problem(const Activations& x, const Layer& layer, MatrixView y, Epilogue epilogue,
                             const Context& context) {
  const StackView& weights = layer.weights;
  const auto* codes = std::get_if<QuantizedView>(&x);
  const Device device = (codes != nullptr ? codes->codes : std::get<ConstMatrixView>(x)).device;
  std::vector inputs{detail::check_stack(layer.up ? "gate" : "weights", weights, device)};
  decltype(Batch::axes)::Axis experts{weights.count, {}};
  experts.strides[Batch::kA] = weights.stride_bytes;
  if (layer.up) {
    inputs.push_back(detail::check_stack("up", *layer.up, device));
    check_alike(weights, *layer.up);
    experts.strides[Batch::kUp] = layer.up->stride_bytes;
  }
  if (layer.offsets) {
    inputs.push_back(check_offsets(*layer.offsets, weights.count, device));
  } else if (weights.count != 1) {
    fail(Error::Kind::value, "a stack of ", weights.count, " weights needs offsets");
  }
  if (auto& bias = epilogue.bias; bias && layer.offsets) {
    inputs.push_back({"bias", *bias});
    detail::check_input(inputs.back(), device);
    if ((bias->rows != 1 && bias->rows != weights.count) || (bias->cols != 1 && bias->cols != y.cols)) {
      fail(Error::Kind::value, "bias must be 1x", y.cols, " or ", weights.count, "x", y.cols, ", but is ",
           detail::shape_of(*bias));
    }
    if (bias->rows > 1) experts.strides[Batch::kBias] = bias->row_stride * size_of(bias->dtype);
    bias->rows = 1;
  }
  if (y.dtype == DType::i32)
    fail(Error::Kind::type, "the result y is i32, which only a single product can have: make it a float type");

  // A device that has no such layers says that first, whatever else it lacks.
  detail::check_supported({.a = {}, .b = {}, .d = {.device = device}, .batch = {.is_gated = true}});

  Problem problem = detail::make_problem_of(Operation::linear, weights.first, x, y, epilogue, context);
  for (const Argument& input : inputs) {
    detail::check_disjoint({"the result y", y}, input);
    detail::check_disjoint({"the workspace", detail::as_view(context.workspace, device)}, input);
  }
  problem.batch.axes = detail::make_axes<Batch::kArrays, Batch::kMostAxes>({experts});
  if (layer.offsets) problem.batch.group_ends = static_cast<const std::int32_t*>(layer.offsets->data);
  problem.batch.is_gated = layer.up.has_value();
  if (layer.up) problem.batch.up = detail::outline_of(layer.up->first).data;
  return problem;
}

void linear(const Activations& x, const Layer& layer, MatrixView y, const Epilogue& epilogue, const Context& context) {
  detail::run(detail::make_problem(x, layer, y, epilogue, context), context);
}

std::size_t workspace_bytes(const Activations& x, const Layer& layer, MatrixView y, const Epilogue& epilogue,
                            const Context& context) {
  return detail::workspace_for(detail::make_problem(x, layer, y, epilogue, context), context);
}

std::string kernel_name(const Activations& x, const Layer& layer, MatrixView y, const Epilogue& epilogue,
                        const Context& context) {
  return detail::kernel_for(detail::make_problem(x, layer, y, epilogue, context), context);
}

}  // namespace halftile
