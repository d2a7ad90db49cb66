// Checks the calls that pack and unpack quantised weights.
#include <halftile/quantized.hpp>

#include "api/find_backend.hpp"
#include "api/quantized_arguments.hpp"
#include "core/fail.hpp"

namespace halftile {
namespace {

using detail::Argument;
using detail::fail;
using Fault = detail::Search::Fault;

const detail::Prepacker& prepacker(Device device) {
  return *detail::backend(device, detail::Feature::quantization).prepacker;
}

void check_weight_format(const QuantizedFormat& format, std::int64_t cols) {
  detail::check_format(format);
  const Granularity granularity = format.granularity;
  const bool is_fp8 = format.dtype == DType::fp8;
  if (granularity == Granularity::tensor() || (granularity.rows == 1 && granularity.scale_cols(cols) <= 1)) return;
  if (is_fp8 ? granularity == Granularity{detail::kFp8Block, detail::kFp8Block}
             : granularity.rows == 1 && granularity.cols % 32 == 0) {
    return;
  }
  fail(Error::Kind::value, "no kernel takes ", name(format.dtype), " weights ", detail::describe(granularity),
       ": quantise them by tensor, by row, or in ", is_fp8 ? "blocks of 128x128" : "groups of a multiple of 32");
}

void check_values(const QuantizedView& quantized, bool sparse, const Context& context) {
  if (const auto place = detail::find_fault(Fault::not_finite, {quantized.scales}, context)) {
    fail(Error::Kind::value, "the weight is not finite: see its scale at ", *place);
  }
  detail::check_zero_points(quantized, context);
  if (const DType dtype = quantized.codes.dtype; dtype != DType::int8) {
    if (const auto place = detail::find_fault(Fault::not_a_code, quantized, context)) {
      fail(Error::Kind::value, "the weight's code at ", *place,
           dtype == DType::fp8 ? " is not finite" : " is outside int4's range of -8 to 7");
    }
  }
  if (const auto place = sparse ? detail::find_fault(Fault::not_two_of_four, quantized, context) : std::nullopt) {
    fail(Error::Kind::value, "the matrix is not 2:4: ", *place, " hold more than two non-zeros; prune it first");
  }
}

}  // namespace

QuantizedFormat packed_format(const QuantizedView& quantized, std::optional<bool> sparse, const Context& context) {
  detail::check_context(context);
  detail::check_quantized(quantized, quantized.codes.device);
  QuantizedFormat format = detail::format_of(quantized);
  check_weight_format(format, quantized.codes.cols);
  format.sparse = sparse ? *sparse : !detail::find_fault(Fault::not_two_of_four, quantized, context);
  return format;
}

std::size_t packed_bytes(std::int64_t rows, std::int64_t cols, const QuantizedFormat& format, Device device) {
  detail::check_packable("a quantised matrix", rows, cols);
  check_weight_format(format, cols);
  const detail::Prepacker& chosen = prepacker(device);
  return rows == 0 || cols == 0 ? 0 : chosen.packed_bytes(rows, cols, format);
}

QuantizedMatrixView prepack_into(const QuantizedView& quantized, bool sparse, std::span<std::byte> packed,
                                 const Context& context) {
  const ConstMatrixView& codes = quantized.codes;
  const QuantizedMatrixView view{packed.data(), packed_format(quantized, sparse, context), codes.rows, codes.cols,
                                 codes.device};
  const std::size_t bytes = packed_bytes(view.rows, view.cols, view.format, view.device);
  if (packed.size() < bytes) {
    fail(Error::Kind::value, "the packed matrix needs ", bytes, " bytes, but was given ", packed.size());
  }
  const Argument output = detail::check_prepacked("the packed matrix", view, view.device);
  for (const Argument& part : detail::check_quantized(quantized, view.device)) detail::check_disjoint(output, part);
  if (bytes == 0) return view;
  check_values(quantized, sparse, context);
  prepacker(view.device).pack(detail::QuantizedSource(quantized), view.format, packed.data(), context);
  synchronize(view.device, context);  // The result is immutable, so any stream may use it at once.
  return view;
}

QuantizedMatrix prepack(const QuantizedView& quantized, std::optional<bool> sparse, const Context& context) {
  const ConstMatrixView& codes = quantized.codes;
  const QuantizedFormat format = packed_format(quantized, sparse, context);
  Buffer storage(packed_bytes(codes.rows, codes.cols, format, codes.device), codes.device);
  const QuantizedMatrixView view = prepack_into(quantized, format.sparse, storage.bytes(), context);
  return {std::move(storage), view};
}

void unpack_into(const QuantizedMatrixView& weight, const MutableQuantizedView& out, const Context& context) {
  detail::check_context(context);
  const Argument packed = detail::check_prepacked("the weight", weight, weight.device);
  const auto parts = detail::check_quantized_output(out, weight.device);
  for (const Argument& part : parts) detail::check_disjoint(part, packed);
  detail::check_shape(parts[0], weight.rows, weight.cols);
  QuantizedFormat wanted = detail::format_of(out);
  wanted.sparse = weight.format.sparse;
  if (const QuantizedFormat& own = weight.format; wanted != own) {
    fail(Error::Kind::value, "the weight unpacks to ", name(own.dtype), " codes ", detail::describe(own.granularity),
         ", with ", name(own.scale_dtype), " scales and ", own.zero_points ? "" : "no ", "zero points");
  }
  if (!detail::is_empty(out.codes))
    return prepacker(weight.device).unpack(weight, detail::QuantizedTarget(out), context);
  // No bytes hold the scales of an empty weight, so it gets those that `quantize` gives it.
  quantize_into({.rows = weight.rows, .cols = weight.cols, .device = weight.device}, out, {}, context);
}

Quantized unpack(const QuantizedMatrixView& weight, const Context& context) {
  Quantized result(weight.rows, weight.cols, weight.format, weight.device);
  unpack_into(weight, result.view(), context);
  synchronize(weight.device, context);
  return result;
}

void dequantize(const QuantizedMatrixView& weight, MatrixView out, const Context& context) {
  detail::check_context(context);
  const Argument packed = detail::check_prepacked("the weight", weight, weight.device);
  detail::check_disjoint(detail::check_dequantized(out, weight.rows, weight.cols, weight.device), packed);
  if (!detail::is_empty(out)) prepacker(weight.device).dequantize(weight, out, context);
}

QuantizedMatrix QuantizedMatrix::to(Device device, const Context& context) const {
  const Quantized moved = unpack(*this, context).to(device, context);
  return prepack(moved, sparse(), detail::target_context(this->device(), context));
}

}  // namespace halftile
