// Arithmetic on two f16 or two bf16 in a word, as expanding codes needs it. Subnormals are kept.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/float16.hpp>

namespace halftile::kernel {

/// a · b + c. With `kExact`, the caller knows that T holds the result, which saves rounding it in software. Without,
/// c must be zero: a chip with no such instruction would round twice.
template <class T, bool kExact = true>
HALFTILE_HOST_DEVICE std::uint32_t multiply_add_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  static_assert(detail::kIsFloat16<T>, "this instruction takes Half or BFloat16");
  constexpr bool kHalf = std::is_same_v<T, Half>;
#if defined(__CUDA_ARCH__)
  if constexpr (kHalf) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  if constexpr (!kHalf) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
#else
#if defined(__HIP_DEVICE_COMPILE__)
  using Halves = _Float16 __attribute__((ext_vector_type(2)));
  if (kHalf) return bit_cast<std::uint32_t>(bit_cast<Halves>(a) * bit_cast<Halves>(b) + bit_cast<Halves>(c));
#endif
  const float low = unpack_pair<T>(a, 0) * unpack_pair<T>(b, 0) + unpack_pair<T>(c, 0);
  const float high = unpack_pair<T>(a, 1) * unpack_pair<T>(b, 1) + unpack_pair<T>(c, 1);
  if (kExact && !kHalf) return bit_cast<std::uint32_t>(low) >> 16 | (bit_cast<std::uint32_t>(high) & 0xffff0000);
  return pack_pair<T>(low, high);
#endif
}

/// a · b, to the nearest even.
template <class T>
HALFTILE_HOST_DEVICE std::uint32_t multiply_pairs(std::uint32_t a, std::uint32_t b) {
  constexpr std::uint32_t kNegativeZeros = 0x80008000;  // Adding them changes nothing, not even a zero's sign.
  return multiply_add_pairs<T, false>(a, b, kNegativeZeros);
}

/// The two low bytes of a word, each at the bottom of one half.
HALFTILE_HOST_DEVICE std::uint32_t spread_bytes(std::uint32_t word) {
#if defined(__CUDA_ARCH__)
  return __byte_perm(word, 0, 0x4140);
#else
  return (word & 0xff) | (word & 0xff00) << 8;
#endif
}

/// Two of OCP's e4m3, spread, as T. Only with `kKeepNaN` may they be NaN.
template <class T, bool kKeepNaN = false>
HALFTILE_HOST_DEVICE std::uint32_t expand_fp8(std::uint32_t bytes) {
  constexpr bool kHalf = std::is_same_v<T, Half>;
  static_assert(kHalf || !kKeepNaN, "NaN is kept only in Half");
  // With its mantissa in the place of T's, a value is too small by the difference of the exponents' biases.
  constexpr std::uint32_t kRebias = kHalf ? 0x5c005c00 : 0x7b807b80;  // 2^8 and 2^120
  std::uint32_t magnitudes = (bytes & 0x007f007f) << (kHalf ? 7 : 4);
  // Only seven ones carry into the top bit of the exponent.
  if (kKeepNaN) magnitudes |= (magnitudes + 0x00800080) & 0x40004000;
  return multiply_add_pairs<T>(magnitudes | (bytes << 8 & 0x80008000), kRebias, 0x80008000);
}

}  // namespace halftile::kernel
