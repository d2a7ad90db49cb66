// The 16-bit float types, as bits, and their conversions: to the nearest even, with subnormals, Inf and NaN kept.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/target.hpp>

namespace halftile::kernel {

struct Half {
  std::uint16_t bits;
};

struct BFloat16 {
  std::uint16_t bits;
};

namespace detail {

template <class T>
inline constexpr bool kIsFloat16 = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

}  // namespace detail

template <class To, class From>
HALFTILE_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(to));
  return to;
}

HALFTILE_HOST_DEVICE float to_float(float value) { return value; }

HALFTILE_HOST_DEVICE float to_float(BFloat16 value) { return bit_cast<float>(std::uint32_t{value.bits} << 16); }

HALFTILE_HOST_DEVICE float to_float(Half value) {
#if defined(__CUDA_ARCH__)
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
#elif defined(__HIP_DEVICE_COMPILE__)
  return bit_cast<_Float16>(value);
#else
  const std::uint32_t magnitude = value.bits & 0x7fffU;
  const std::uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  const std::uint32_t bits = magnitude < 0x400 ? bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                                               : (magnitude << 13) + (rebias << 23);
  return bit_cast<float>(bits | (value.bits & 0x8000U) << 16);
#endif
}

template <class T>
HALFTILE_HOST_DEVICE T from_float(float value);

template <>
HALFTILE_HOST_DEVICE float from_float<float>(float value) {
  return value;
}

template <>
HALFTILE_HOST_DEVICE BFloat16 from_float<BFloat16>(float value) {
#if defined(__CUDA_ARCH__)
  BFloat16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
#else
  const auto bits = bit_cast<std::uint32_t>(value);
  const bool nan = (bits & 0x7fffffffU) > 0x7f800000U;
  return {static_cast<std::uint16_t>(nan ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

template <>
HALFTILE_HOST_DEVICE Half from_float<Half>(float value) {
#if defined(__CUDA_ARCH__)
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
#elif defined(__HIP_DEVICE_COMPILE__)
  return bit_cast<Half>(static_cast<_Float16>(value));
#else
  const auto bits = bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  std::uint32_t result = 0;
  if (magnitude >= 0x47800000U) {  // 2^16 and up
    result = magnitude > 0x7f800000U ? 0x7e00 : 0x7c00;
  } else if (magnitude < 0x38800000U) {  // Below 2^-14: floats near 0.5 are 2^-24 apart, so this addition rounds.
    result = bit_cast<std::uint32_t>(bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  } else {
    result = (magnitude - ((127U - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  }
  return {static_cast<std::uint16_t>(result | (bits >> 16 & 0x8000))};
#endif
}

/// Two values in one word, `low` in the low half.
template <class T>
HALFTILE_HOST_DEVICE std::uint32_t pack_pair(float low, float high) {
  return from_float<T>(low).bits | std::uint32_t{from_float<T>(high).bits} << 16;
}

#if defined(__CUDA_ARCH__)
template <>
HALFTILE_HOST_DEVICE std::uint32_t pack_pair<Half>(float low, float high) {
  std::uint32_t word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

template <>
HALFTILE_HOST_DEVICE std::uint32_t pack_pair<BFloat16>(float low, float high) {
  std::uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
#endif

/// The low (0) or high (1) half of a word.
template <class T>
HALFTILE_HOST_DEVICE float unpack_pair(std::uint32_t word, int half) {
  return to_float(T{static_cast<std::uint16_t>(word >> (16 * half))});
}

}  // namespace halftile::kernel
