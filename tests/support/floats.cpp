#include "support/floats.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

namespace halftile::test {
namespace {

/// An IEEE 754 binary format, or e4m3, which differs only in its highest binade.
struct Format {
  explicit Format(DType dtype)
      : exponent_bits(dtype == DType::fp8   ? 4
                      : dtype == DType::f16 ? 5
                                            : 8),
        fraction_bits(8 * size_of(dtype) - 1 - exponent_bits) {}

  int exponent_bits;
  int fraction_bits;
  int min_exponent = 2 - (1 << (exponent_bits - 1));
  std::uint32_t sign = 1U << (exponent_bits + fraction_bits);
  std::uint32_t infinity = exponent_bits == 4 ? sign : sign - (1U << fraction_bits);
};

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<std::uint64_t>(1023 + exponent) << 52); }

}  // namespace

double decode(DType dtype, std::uint32_t bits) {
  if (dtype == DType::u8) return bits;
  if (dtype == DType::int4 || dtype == DType::int8) return static_cast<std::int8_t>(bits);
  if (dtype == DType::i32) return static_cast<std::int32_t>(bits);
  const Format format(dtype);
  const std::uint32_t magnitude = bits & (format.sign - 1);
  if (magnitude > format.infinity || magnitude == format.sign - 1) return std::numeric_limits<double>::quiet_NaN();
  const std::uint32_t binade = std::max(magnitude >> format.fraction_bits, 1U) - 1;
  const double step = power_of_two(format.min_exponent + static_cast<int>(binade) - format.fraction_bits);
  const double value = magnitude == format.infinity ? HUGE_VAL : (magnitude - (binade << format.fraction_bits)) * step;
  return std::copysign(value, 0.5 - (bits & format.sign));
}

std::uint32_t encode(DType dtype, double value) {
  if (dtype == DType::u8) return static_cast<std::uint32_t>(value);
  if (dtype == DType::int4 || dtype == DType::int8 || dtype == DType::i32) {
    const double limit = power_of_two(dtype == DType::int4 ? 3 : 8 * size_of(dtype) - 1);
    return static_cast<std::int32_t>(std::clamp(std::rint(value), -limit, limit - 1));
  }
  const Format format(dtype);
  if (std::isnan(value)) return format.sign - 1;
  const double magnitude = std::min(std::abs(value), dtype == DType::fp8 ? 448 : power_of_two(2 - format.min_exponent));
  const int exponent = std::max(static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023,  //
                                format.min_exponent);
  const auto steps = static_cast<std::uint32_t>(std::rint(magnitude * power_of_two(format.fraction_bits - exponent)));
  const auto binade = static_cast<std::uint32_t>(exponent - format.min_exponent);
  return (std::signbit(value) ? format.sign : 0) | ((binade << format.fraction_bits) + steps);
}

double activate(Activation activation, double x) {
  if (activation == Activation::none || std::isnan(x)) return x;
  if (x == -HUGE_VAL) return 0;
  switch (activation) {
    case Activation::relu:
      return std::max(x, 0.0);
    case Activation::gelu:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::gelu_tanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    default:
      return x / (1 + std::exp(-x));
  }
}

}  // namespace halftile::test
