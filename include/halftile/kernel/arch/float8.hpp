// OCP's e4m3, as bits. It has no infinity, its largest value is 448, and 0x7f and 0xff are NaN.
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/float16.hpp>

namespace halftile::kernel {

struct Float8 {
  static constexpr float kLargest = 448;

  std::uint8_t bits;

  [[nodiscard]] HALFTILE_HOST_DEVICE bool is_nan() const { return (bits & 0x7f) == 0x7f; }
};

HALFTILE_HOST_DEVICE float to_float(Float8 value) {
  // In the place of an f16's bits, subnormals included, it is 2^8 too small.
  const auto bits = static_cast<std::uint16_t>((value.bits & 0x80) << 8 | (value.bits & 0x7f) << 7);
  return to_float(Half{value.is_nan() ? std::uint16_t{0x7e00} : bits}) * 256;
}

/// To the nearest even. What is too large becomes the largest value.
template <>
HALFTILE_HOST_DEVICE Float8 from_float<Float8>(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  std::uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
  return {static_cast<std::uint8_t>(pair)};
#else
  const auto bits = bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return {0x7f};
  std::uint32_t result = 0x7e;
  if (magnitude < 0x3c800000U) {  // Below 2^-6: floats near 2^14 are 2^-9 apart, so this addition rounds.
    result = bit_cast<std::uint32_t>(bit_cast<float>(magnitude) + 0x1p14F) - 0x46800000U;
  } else if (magnitude < bit_cast<std::uint32_t>(float{Float8::kLargest})) {
    result = (magnitude - ((127U - 7) << 23) + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
  }
  return {static_cast<std::uint8_t>(result | (bits >> 24 & 0x80))};
#endif
}

}  // namespace halftile::kernel
