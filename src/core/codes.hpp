// Quantised values one at a time, so that every device gives the same bits. Back ends add only the loops.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/float8.hpp>
#include <halftile/kernel/element.hpp>
#include <halftile/quantized.hpp>

#include "core/groups.hpp"

namespace halftile::detail {

/// A code of any type, as its byte.
using Code = std::int8_t;

inline constexpr float kNaN = __builtin_nanf("");

HALFTILE_HOST_DEVICE bool is_finite(float value) { return __builtin_fabsf(value) < __builtin_inff(); }

HALFTILE_HOST_DEVICE constexpr float largest_code(DType dtype) {
  return dtype == DType::fp8 ? kernel::Float8::kLargest : dtype == DType::int8 ? 127 : 7;
}

HALFTILE_HOST_DEVICE kernel::Float8 as_float8(Code code) { return {static_cast<std::uint8_t>(code)}; }

/// Whether its value is zero.
HALFTILE_HOST_DEVICE bool is_zero(DType dtype, Code code, Code zero_point) {
  return dtype == DType::fp8 ? (code & 0x7f) == 0 : code == zero_point;
}

/// What a block of codes shares.
struct Scale {
  float factor = 1;
  Code zero_point = 0;

  [[nodiscard]] HALFTILE_HOST_DEVICE float decode(DType dtype, Code code) const {
    return (dtype == DType::fp8 ? to_float(as_float8(code)) : static_cast<float>(code - zero_point)) * factor;
  }

  /// What is not finite becomes NaN in fp8, and zero in an integer.
  [[nodiscard]] HALFTILE_HOST_DEVICE Code encode(DType dtype, float value) const {
    const float ratio = is_finite(value) ? value / factor : kNaN;
    if (dtype == DType::fp8) return static_cast<Code>(kernel::from_float<kernel::Float8>(ratio).bits);
    if (ratio != ratio) return zero_point;  // NOLINT(misc-redundant-expression): NaN.
    return clamped(dtype, round_to_even(ratio) + static_cast<float>(zero_point));
  }

  /// Exact up to 2^22, and beyond that still far outside any code. x86 has no instruction for it before SSE4.
  static HALFTILE_HOST_DEVICE float round_to_even(float value) { return value + 0x1.8p23F - 0x1.8p23F; }

  static HALFTILE_HOST_DEVICE Code clamped(DType dtype, float code) {
    const float largest = largest_code(dtype);
    return static_cast<Code>(code > largest ? largest : code < -largest - 1 ? -largest - 1 : code);
  }
};

/// The finite values of a block, and zero.
struct Range {
  float low = 0;
  float high = 0;
  bool all_finite = true;

  static HALFTILE_HOST_DEVICE Range of(float value) {
    return is_finite(value) ? Range{value, value} : Range{0, 0, false};
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE float magnitude() const { return high > -low ? high : -low; }

  [[nodiscard]] HALFTILE_HOST_DEVICE Range merged(Range other) const {
    return {other.low < low ? other.low : low, other.high > high ? other.high : high, all_finite && other.all_finite};
  }
};

/// A scale as its type will hold it. A tiny one is raised, as rounding it down would clamp much of its block.
HALFTILE_HOST_DEVICE float round_scale(float scale, DType dtype) {
  if (scale < 0x1p-126F) scale = 0x1p-126F;
  if (dtype == DType::f32) return scale;
  if (dtype == DType::bf16) return to_float(kernel::from_float<kernel::BFloat16>(scale));
  const float rounded = to_float(kernel::from_float<kernel::Half>(scale));
  return rounded < scale && rounded < 0x1p-14F ? rounded + 0x1p-24F : rounded;
}

/// The largest scale of a type that is less than this one, which must be normal in that type.
HALFTILE_HOST_DEVICE float scale_below(float scale, DType dtype) {
  const int dropped_bits = dtype == DType::f32 ? 0 : dtype == DType::f16 ? 13 : 16;
  return kernel::bit_cast<float>((kernel::bit_cast<std::uint32_t>(scale) - 1) >> dropped_bits << dropped_bits);
}

/// A `QuantizedView` or its writable twin, in a form that device code can use.
template <class View>
struct Parts {
  template <class Public>
  explicit Parts(const Public& parts)
      : codes(parts.codes),
        scales(parts.scales),
        zero_points(parts.zero_points.value_or(View{})),
        block_rows(side(parts.granularity.rows, codes.rows)),
        block_cols(side(parts.granularity.cols, codes.cols)) {}

  [[nodiscard]] HALFTILE_HOST_DEVICE Code code(std::int64_t row, std::int64_t col) const {
    return *kernel::address<Code>(codes, row, col);
  }

  /// Of a block, and of the block that holds an element.
  [[nodiscard]] HALFTILE_HOST_DEVICE Scale scale(std::int64_t i, std::int64_t j) const {
    return {kernel::load_float(scales, i, j),
            zero_points.data == nullptr ? Code{0} : *kernel::address<Code>(zero_points, i, j)};
  }
  [[nodiscard]] HALFTILE_HOST_DEVICE Scale scale_at(std::int64_t row, std::int64_t col) const {
    return scale(row / block_rows, col / block_cols);
  }

  HALFTILE_HOST_DEVICE void set_scale(std::int64_t i, std::int64_t j, Scale scale) const {
    kernel::store_float(scales, i, j, scale.factor);
    if (zero_points.data != nullptr) *kernel::address<Code>(zero_points, i, j) = scale.zero_point;
  }

  View codes;
  View scales;
  View zero_points;  ///< Null data for none.
  std::int64_t block_rows;
  std::int64_t block_cols;

 private:
  static std::int64_t side(std::int64_t block, std::int64_t whole) {
    return block != 0 && block < whole ? block : whole > 0 ? whole : 1;
  }
};

using QuantizedSource = Parts<ConstMatrixView>;
using QuantizedTarget = Parts<MatrixView>;

/// The four codes from column 4 * group on, with zeros outside the matrix. `kept` tells which two a 2:4 packing keeps.
struct CodeGroup {
  /// The source's blocks must be whole groups wide.
  HALFTILE_HOST_DEVICE CodeGroup(const QuantizedSource& source, std::int64_t row, std::int64_t group) {
    if (row >= source.codes.rows || 4 * group >= source.codes.cols) return;
    const Code zero_point = source.zero_points.data == nullptr ? Code{0} : source.scale_at(row, 4 * group).zero_point;
    HALFTILE_UNROLL
    for (int i = 0; i < 4; ++i) {
      codes[i] = 4 * group + i < source.codes.cols ? source.code(row, 4 * group + i) : zero_point;
      non_zeros |= (is_zero(source.codes.dtype, codes[i], zero_point) ? 0U : 1U) << i;
    }
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE Group<Code> kept() const { return keep_two(codes, non_zeros); }

  Code codes[4] = {};
  unsigned non_zeros = 0;  ///< A bit for each.
};

}  // namespace halftile::detail
