#include "api/quantized_arguments.hpp"

#include <algorithm>

#include "api/find_backend.hpp"
#include "core/fail.hpp"

namespace halftile::detail {

std::string describe(Granularity granularity) {
  const auto [rows, cols] = granularity;
  if (granularity == Granularity::tensor()) return "by tensor";
  if (rows == 1) return cols == 0 ? "by row" : concat("in groups of ", cols);
  const auto side = [](std::int64_t length) { return length == 0 ? std::string("all") : std::to_string(length); };
  return concat("in blocks of ", side(rows), " rows and ", side(cols), " columns");
}

QuantizedFormat format_of(const QuantizedView& quantized) {
  return {quantized.codes.dtype, quantized.granularity, quantized.scales.dtype, quantized.zero_points.has_value()};
}

void check_format(const QuantizedFormat& format) {
  if (!is_code(format.dtype)) fail(Error::Kind::type, "codes must be int4, int8 or fp8, but are ", name(format.dtype));
  check_float("the type of the scales", format.scale_dtype);
  if (format.zero_points && format.dtype == DType::fp8) fail(Error::Kind::value, "fp8 has no zero points");
  if (const auto [rows, cols] = format.granularity; rows < 0 || cols < 0) {
    fail(Error::Kind::value, "a granularity cannot be ", rows, "x", cols);
  }
}

std::array<Argument, 3> check_quantized(const QuantizedView& quantized, Device device) {
  const std::array<Argument, 3> parts{
      {{"the array of codes", quantized.codes},
       {"the array of scales", quantized.scales},
       {"the array of zero points", quantized.zero_points.value_or(ConstMatrixView{.device = device})}}};
  for (const Argument& part : parts) check_input(part, device);
  check_format(format_of(quantized));
  const std::int64_t rows = quantized.granularity.scale_rows(quantized.codes.rows);
  const std::int64_t cols = quantized.granularity.scale_cols(quantized.codes.cols);
  if (quantized.scales.rows != rows || quantized.scales.cols != cols) {
    fail(Error::Kind::value, shape_of(quantized.codes), " codes ", describe(quantized.granularity), " need ", rows, "x",
         cols, " scales, but have ", shape_of(quantized.scales));
  }
  if (quantized.zero_points) {
    check_dtype(parts[2], DType::int8);
    check_shape(parts[2], rows, cols);
  }
  return parts;
}

std::array<Argument, 3> check_quantized_output(const MutableQuantizedView& quantized, Device device) {
  const std::array<Argument, 3> parts = check_quantized(quantized, device);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    check_output(parts[i], device);
    check_disjoint(parts[i], parts[(i + 1) % parts.size()]);
  }
  return parts;
}

Argument check_prepacked(const char* name, const QuantizedMatrixView& weight, Device device) {
  const std::size_t bytes = packed_bytes(weight.rows, weight.cols, weight.format, weight.device);
  return check_packed(name, {static_cast<const std::byte*>(weight.data), bytes}, weight.device, device);
}

Argument check_dequantized(const MatrixView& out, std::int64_t rows, std::int64_t cols, Device device) {
  const Argument output{"out", out};
  check_output(output, device);
  check_float(output.name, out.dtype);
  check_shape(output, rows, cols);
  return output;
}

std::optional<std::string> find_fault(Search::Fault fault, const QuantizedView& in, const Context& context) {
  if (is_empty(in.codes)) return {};
  const Quantizer& quantizer = *backend(in.codes.device, Feature::quantization).quantizer;
  const auto index = quantizer.find({fault, QuantizedSource(in)}, context);
  if (!index) return {};
  const std::int64_t row = *index / in.codes.cols;
  const std::int64_t col = *index % in.codes.cols;
  if (fault != Search::Fault::not_two_of_four) return concat("row ", row, ", column ", col);
  return concat("row ", row, ", columns ", col, " to ", std::min(col + 4, in.codes.cols) - 1);
}

void check_zero_points(const QuantizedView& quantized, const Context& context) {
  if (!quantized.zero_points || quantized.codes.dtype != DType::int4) return;
  if (const auto place = find_fault(Search::Fault::not_a_code, {*quantized.zero_points}, context)) {
    fail(Error::Kind::value, "the zero point at ", *place, " is outside int4's range of -8 to 7");
  }
}

}  // namespace halftile::detail
