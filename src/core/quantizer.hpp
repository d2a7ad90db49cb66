// What a device must provide for quantised values. Arguments reach it checked, and never empty.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <halftile/device.hpp>

#include "core/codes.hpp"

namespace halftile::detail {

struct QuantizeProblem {
  ConstMatrixView values;
  QuantizedTarget out;
  bool given_scales;
  MatrixView row_scales;  ///< Null data for none. There is then one block along each row.

  [[nodiscard]] HALFTILE_HOST_DEVICE Scale choose_scale(Range range) const {
    // In a block of many rows, a NaN must not reach the others.
    if (!range.all_finite && out.block_rows == 1) return {kNaN};
    return range.low == range.high ? Scale{} : without_overflow(nearest_scale(range), range);
  }

  /// A block's scale as it is stored, or NaN if it cannot divide, so that it spoils its rows.
  [[nodiscard]] HALFTILE_HOST_DEVICE Scale stored_scale(std::int64_t i, std::int64_t j) const {
    const Scale scale = out.scale(i, j);
    return {scale.factor != 0 && is_finite(scale.factor) ? scale.factor : kNaN, scale.zero_point};
  }

 private:
  [[nodiscard]] HALFTILE_HOST_DEVICE Scale nearest_scale(Range range) const {
    const DType dtype = out.codes.dtype;
    const float largest = largest_code(dtype);
    if (out.zero_points.data == nullptr) return {round_scale(range.magnitude() / largest, out.scales.dtype)};
    const float steps = 2 * largest + 1;
    const float factor = round_scale(range.high / steps - range.low / steps, out.scales.dtype);
    return {factor, Scale::clamped(dtype, Scale::round_to_even(-range.low / factor) - largest - 1)};
  }

  /// Rounding can carry a block's extremes past the largest value of their own type. This then lowers the scale.
  [[nodiscard]] HALFTILE_HOST_DEVICE Scale without_overflow(Scale scale, Range range) const {
    const float limit = values.dtype == DType::f16    ? 65504
                        : values.dtype == DType::bf16 ? 0x1.fep127F
                                                      : 0x1.fffffep127F;
    const DType dtype = out.codes.dtype;
    while (range.magnitude() > limit / 2 && is_finite(scale.factor)) {
      const Scale unit{1, scale.zero_point};
      const Range steps{unit.decode(dtype, scale.encode(dtype, range.low)),
                        unit.decode(dtype, scale.encode(dtype, range.high))};
      if (steps.magnitude() * scale.factor <= limit) break;
      scale.factor = scale_below(limit / steps.magnitude(), out.scales.dtype);
    }
    return scale;
  }
};

/// A search of a matrix, four columns at a time, for what may not be there.
struct Search {
  enum class Fault : std::uint8_t {
    not_finite,       ///< In floats.
    not_a_divisor,    ///< Floats that are not finite, or are zero.
    not_a_code,       ///< A NaN of fp8, or an int4 outside its range.
    not_two_of_four,  ///< Found at the first column of its group.
  };

  Fault fault;
  QuantizedSource in;  ///< The matrix is `in.codes`, and only `not_two_of_four` reads the rest.

  [[nodiscard]] std::int64_t groups() const { return kernel::ceil_div(in.codes.cols, 4); }

  /// row * cols + col of the first fault in a group, or -1.
  HALFTILE_HOST_DEVICE std::int64_t operator()(std::int64_t row, std::int64_t group) const {
    const std::int64_t start = row * in.codes.cols;
    if (fault == Fault::not_two_of_four) return CodeGroup(in, row, group).kept().valid ? -1 : start + 4 * group;
    for (std::int64_t col = 4 * group; col < 4 * group + 4 && col < in.codes.cols; ++col) {
      if (is_fault(row, col)) return start + col;
    }
    return -1;
  }

 private:
  [[nodiscard]] HALFTILE_HOST_DEVICE bool is_fault(std::int64_t row, std::int64_t col) const {
    if (fault == Fault::not_a_code) {
      const Code code = in.code(row, col);
      return in.codes.dtype == DType::fp8 ? as_float8(code).is_nan() : code < -8 || code > 7;
    }
    const float value = kernel::load_float(in.codes, row, col);
    return !is_finite(value) || (fault == Fault::not_a_divisor && value == 0);
  }
};

/// Plain arrays of codes.
class Quantizer {
 public:
  virtual ~Quantizer() = default;

  /// The least that the search finds. Synchronises.
  [[nodiscard]] virtual std::optional<std::int64_t> find(const Search& search, const Context& context) const = 0;
  /// The size of the `Scratch` that `quantize` takes.
  [[nodiscard]] virtual std::size_t scratch_bytes(const QuantizeProblem& problem) const = 0;
  virtual void quantize(const QuantizeProblem& problem, const Context& context) const = 0;
  virtual void dequantize(const QuantizedSource& source, const MatrixView& out, const Context& context) const = 0;
};

/// The device's packing of quantised weights. Scales are finite, and a block is the whole matrix, a row, a group of a
/// multiple of 32 along a row (integers only) or 128 x 128 (fp8 only). If a row has one block, its length may be any.
class Prepacker {
 public:
  virtual ~Prepacker() = default;

  [[nodiscard]] virtual std::size_t packed_bytes(std::int64_t rows, std::int64_t cols,
                                                 const QuantizedFormat& format) const = 0;
  virtual void pack(const QuantizedSource& source, const QuantizedFormat& format, std::byte* packed,
                    const Context& context) const = 0;
  virtual void unpack(const QuantizedMatrixView& weight, const QuantizedTarget& target,
                      const Context& context) const = 0;
  /// With the bits that `Quantizer::dequantize` gives, but for the sign of a zero.
  virtual void dequantize(const QuantizedMatrixView& weight, const MatrixView& out, const Context& context) const = 0;
};

}  // namespace halftile::detail
