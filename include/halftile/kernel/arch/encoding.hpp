// The instructions that find the range of 16-bit floats and turn them into 8-bit codes, several at a time.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/float8.hpp>
#include <halftile/kernel/arch/simt.hpp>

namespace halftile::kernel::detail::inline HALFTILE_TARGET {

/// The largest of a whole wave's values.
HALFTILE_DEVICE std::uint32_t wave_max(std::uint32_t value) {
#if defined(__CUDA_ARCH__)
  return __reduce_max_sync(~0U, value);
#else
  HALFTILE_UNROLL
  for (int mask = 1; mask < kWaveLanes; mask *= 2) {
    const std::uint32_t other = shuffle_xor(value, mask);
    value = other > value ? other : value;
  }
  return value;
#endif
}

/// The same for each half of a word. Floats without signs order as integers, with NaN above all.
HALFTILE_DEVICE std::uint32_t wave_max_halves(std::uint32_t pair) {
  return wave_max(pair & 0xffff) | wave_max(pair & 0xffff'0000);
}

/// The larger of each two f16 or bf16 in a word, or NaN if either is.
template <class T>
HALFTILE_HOST_DEVICE std::uint32_t max_pairs(std::uint32_t a, std::uint32_t b) {
  static_assert(kIsFloat16<T>, "this instruction takes Half or BFloat16");
#if defined(__CUDA_ARCH__)
  if constexpr (std::is_same_v<T, Half>) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
#else
  const auto larger = [&](int half) HALFTILE_INLINE_LAMBDA {
    const float x = unpack_pair<T>(a, half);
    return x >= unpack_pair<T>(b, half) || __builtin_isnan(x) ? a : b;
  };
  return (larger(0) & 0xffff) | (larger(1) & 0xffff0000);
#endif
}

/// Four values as e4m3, rounded as by `from_float`. The first is in the low byte.
HALFTILE_HOST_DEVICE std::uint32_t pack_fp8(const float (&values)[4]) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  std::uint32_t word;
  asm("{.reg .b16 low, high;"
      "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;"
      "mov.b32 %0, {low, high};}"
      : "=r"(word)
      : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]));
#else
  std::uint32_t word = 0;
  HALFTILE_UNROLL
  for (int i = 0; i < 4; ++i) word |= std::uint32_t{from_float<Float8>(values[i]).bits} << 8 * i;
#endif
  return word;
}

/// Four values, clamped to int8. The first is in the low byte.
HALFTILE_HOST_DEVICE std::uint32_t pack_int8(const int (&values)[4]) {
  std::uint32_t word = 0;
#if defined(__CUDA_ARCH__)
  asm("cvt.pack.sat.s8.s32.b32 %0, %2, %1, %0;" : "+r"(word) : "r"(values[2]), "r"(values[3]));
  asm("cvt.pack.sat.s8.s32.b32 %0, %2, %1, %0;" : "+r"(word) : "r"(values[0]), "r"(values[1]));
#else
  HALFTILE_UNROLL
  for (int i = 0; i < 4; ++i) word |= ((values[i] > 127 ? 127 : values[i] < -128 ? -128 : values[i]) & 0xffU) << 8 * i;
#endif
  return word;
}

}  // namespace halftile::kernel::detail::inline HALFTILE_TARGET
