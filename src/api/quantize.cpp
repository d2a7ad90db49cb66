// Checks the calls that turn floats into plain arrays of codes, and back.
#include <halftile/quantized.hpp>

#include "api/find_backend.hpp"
#include "api/quantized_arguments.hpp"
#include "core/fail.hpp"

namespace halftile {
namespace {

using detail::Argument;
using detail::fail;
using Fault = detail::Search::Fault;

const detail::Quantizer& quantizer(Device device) {
  return *detail::backend(device, detail::Feature::quantization).quantizer;
}

Argument check_row_scales(const MutableQuantizedView& out, const QuantizeOptions& options) {
  const Device device = out.codes.device;
  const Argument row_scales{"row_scales", options.row_scales.value_or(MatrixView{.device = device})};
  if (options.row_scales) {
    detail::check_output(row_scales, device);
    detail::check_dtype(row_scales, DType::f32);
    detail::check_shape(row_scales, out.codes.rows, 1);
    if (out.scales.cols > 1) fail(Error::Kind::value, "row_scales need a granularity with one scale along each row");
  } else if (!options.check_finite && out.codes.dtype != DType::fp8 &&
             (options.given_scales || out.granularity.rows != 1)) {
    fail(Error::Kind::value, name(out.codes.dtype),
         " codes with given or shared scales would hide a NaN: ", "set check_finite, or pass row_scales");
  }
  return row_scales;
}

detail::QuantizeProblem make_problem(const ConstMatrixView& values, const MutableQuantizedView& out,
                                     const QuantizeOptions& options, const Context& context) {
  const Device device = values.device;
  const Argument input{"the matrix", values};
  const Argument workspace{"the workspace", detail::as_view(context.workspace, device)};
  detail::check_context(context);
  detail::check_input(input, device);
  detail::check_float(input.name, values.dtype);
  const auto [codes, scales, zero_points] =
      options.given_scales ? detail::check_quantized(out, device) : detail::check_quantized_output(out, device);
  detail::check_output(codes, device);
  detail::check_shape(codes, values.rows, values.cols);
  const Argument row_scales = check_row_scales(out, options);

  // Outputs come first.
  const Argument all[] = {codes, row_scales, workspace, scales, zero_points, input};
  const std::size_t outputs = options.given_scales ? 3 : 5;
  for (std::size_t i = 0; i < outputs; ++i) {
    for (std::size_t j = i + 1; j < std::size(all); ++j) detail::check_disjoint(all[i], all[j]);
  }
  return {values, detail::QuantizedTarget(out), options.given_scales, options.row_scales.value_or(MatrixView{})};
}

void check_finite(const ConstMatrixView& values, const MutableQuantizedView& out, bool given_scales,
                  const Context& context) {
  if (const auto place = detail::find_fault(Fault::not_finite, {values}, context)) {
    fail(Error::Kind::value, "the matrix is not finite at ", *place, ", so it cannot be quantised");
  }
  if (!given_scales) return;
  if (const auto place = detail::find_fault(Fault::not_a_divisor, {out.scales}, context)) {
    fail(Error::Kind::value, "the scale at ", *place, " is zero or not finite");
  }
  detail::check_zero_points(out, context);
}

}  // namespace

Quantized::Quantized(std::int64_t rows, std::int64_t cols, const QuantizedFormat& format, Device device) {
  detail::check_format(format);
  detail::check_packable("a quantised matrix", rows, cols);
  const std::int64_t scale_rows = format.granularity.scale_rows(rows);
  const std::int64_t scale_cols = format.granularity.scale_cols(cols);
  const std::int64_t code_bytes = kernel::round_up(rows * cols, 16);
  const std::int64_t scale_bytes = scale_rows * scale_cols * size_of(format.scale_dtype);
  storage_ = Buffer(code_bytes + scale_bytes + (format.zero_points ? scale_rows * scale_cols : 0), device);
  const auto like_scales = [&](std::int64_t offset, DType dtype) {
    return MatrixView{storage_.data() + offset, dtype, scale_rows, scale_cols, scale_cols, 1, device};
  };
  view_ = {.codes = {storage_.data(), format.dtype, rows, cols, cols, 1, device},
           .scales = like_scales(code_bytes, format.scale_dtype),
           .granularity = format.granularity};
  if (format.zero_points) view_.zero_points = like_scales(code_bytes + scale_bytes, DType::int8);
}

Quantized Quantized::to(Device device, const Context& context) const {
  Quantized copy(view_.codes.rows, view_.codes.cols, detail::format_of(view_), device);
  detail::copy_between_devices(storage_, copy.storage_, context);
  return copy;
}

Quantized quantize(ConstMatrixView values, const QuantizedFormat& format, const Context& context) {
  detail::check_input({"the matrix", values}, values.device);
  Quantized result(values.rows, values.cols, format, values.device);
  quantize_into(values, result.view(), {}, context);
  return result;
}

void quantize_into(ConstMatrixView values, const MutableQuantizedView& out, const QuantizeOptions& options,
                   const Context& context) {
  const detail::QuantizeProblem problem = make_problem(values, out, options, context);
  const detail::Quantizer& chosen = quantizer(values.device);
  if (options.check_finite) check_finite(values, out, options.given_scales, context);
  // A side of length 0 still has a scale, if the granularity takes it whole.
  if (!detail::is_empty(out.scales)) chosen.quantize(problem, context);
  // Only f16 is too narrow for some scales.
  if (options.check_finite && out.scales.dtype == DType::f16 && values.dtype != DType::f16) {
    if (const auto place = detail::find_fault(Fault::not_finite, {out.scales}, context)) {
      fail(Error::Kind::value, "the scale at ", *place, " is too large for f16: use bf16 or f32 scales");
    }
  }
  if (options.check_finite) synchronize(values.device, context);
}

std::size_t quantize_workspace_bytes(ConstMatrixView values, const MutableQuantizedView& out,
                                     const QuantizeOptions& options) {
  const detail::QuantizeProblem problem = make_problem(values, out, options, {});
  if (detail::is_empty(out.scales)) return 0;
  return detail::Scratch::workspace_for(quantizer(values.device).scratch_bytes(problem));
}

void dequantize(const QuantizedView& quantized, MatrixView out, const Context& context) {
  const Device device = quantized.codes.device;
  detail::check_context(context);
  const auto parts = detail::check_quantized(quantized, device);
  const Argument output = detail::check_dequantized(out, quantized.codes.rows, quantized.codes.cols, device);
  for (const Argument& part : parts) detail::check_disjoint(output, part);
  const detail::Quantizer& chosen = quantizer(device);
  if (!detail::is_empty(out)) chosen.dequantize(detail::QuantizedSource(quantized), out, context);
}

}  // namespace halftile
