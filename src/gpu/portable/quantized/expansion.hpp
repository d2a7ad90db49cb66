// From a weight's codes to the f16 or bf16 that a matrix instruction takes, two at a time.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/dtype.hpp>
#include <halftile/kernel/arch/pairs.hpp>

namespace halftile::gpu::inline HALFTILE_TARGET {

/// The codes of register i of the fragment that a word of int4 holds. Those of the lower row, which has the odd
/// registers, stay raised by four bits, which saves shifts.
HALFTILE_DEVICE std::uint32_t nibbles(std::uint32_t word, int i) {
  return word >> 8 * (i / 2) & 0x000f'000fU << 4 * (i % 2);
}

/// (code - zero point) * quotient * kGain, for one group of one row. The quotient is the group's scale over the row's.
/// The difference is exact, so there are two roundings to T: the quotient's and the product's.
template <DType kCode, class T>
class Expansion {
  static constexpr bool kHalf = std::is_same_v<T, kernel::Half>;
  /// Only scales from 2^126 give more than 1, and only groups of zeros more than this.
  static constexpr float kMaxQuotient = 4;

  // An integer is made unsigned. In f16 it is put in the mantissa of a base, in which it counts in ones. bf16 has too
  // short a mantissa. But as they stand, the bits count steps of 2^-133, which are then lifted to 2^-6.
  static constexpr float kStep = kHalf || kCode == DType::fp8 ? 1 : 0x1p-6F;

 public:
  /// The largest power of two that cannot overflow f16. Integers then stay normal down to quotients of 2^-20 or less.
  static constexpr float kGain = !kHalf ? 1 : kCode == DType::int4 ? 1024 : kCode == DType::int8 ? 64 : 32;

  /// `is_raised` says whether its codes will be, as by `nibbles`.
  HALFTILE_DEVICE Expansion(float quotient, int zero_point, bool is_raised)
      : lifts_(kHalf       ? 0x3c00'3c00
               : is_raised ? 0x7d00'7d00
                           : 0x7f00'7f00) {  // 1, 2^123 or 2^127
    const float scale = __builtin_fmaxf(__builtin_fminf(quotient, kMaxQuotient), -kMaxQuotient) * (kGain / kStep);
    const float base = !kHalf ? 0 : is_raised ? 64 : 1024;
    const float offset = (static_cast<float>(zero_point) + (base + (kCode == DType::int4 ? 8 : 128))) * -kStep;
    scales_ = kernel::pack_pair<T>(scale, scale);
    offsets_ = kernel::pack_pair<T>(offset, offset);
  }

  /// `codes` has one, as the packing stores it, in each half.
  HALFTILE_DEVICE std::uint32_t operator()(std::uint32_t codes) const {
    if constexpr (kCode == DType::fp8) {
      return kernel::multiply_pairs<T>(kernel::expand_fp8<T>(codes), scales_);
    } else {
      // The base is the offset's power of two. Not being a constant, it shares one instruction with a mask.
      const std::uint32_t base = !kHalf ? 0 : kCode == DType::int4 ? offsets_ & 0x7c00'7c00 : 0x6400'6400;
      const std::uint32_t bits = codes ^ base ^ (kCode == DType::int8 ? 0x0080'0080 : 0);
      return kernel::multiply_pairs<T>(kernel::multiply_add_pairs<T>(bits, lifts_, offsets_), scales_);
    }
  }

 private:
  std::uint32_t lifts_;
  std::uint32_t scales_;
  std::uint32_t offsets_;
};

/// The usual int4 in one FMA and one rounding: code * quotient * kGain, for one group of a thread's two rows. A nibble,
/// read as a subnormal, is multiplied by a large scale, and what the nibble 8 would give is taken off.
///
/// The scales must be of type T, with no zero points. In f16 no row may be wide, as its weights would be subnormal.
/// It needs a true FMA of T, so it is only for NVIDIA GPUs.
template <class T>
class FusedExpansion {
  static constexpr bool kHalf = std::is_same_v<T, kernel::Half>;

 public:
  static constexpr float kGain = kHalf ? 0x1p-9F : 0x1p-8F;

  /// From the reciprocal of a row's scale: what brings the scales of its groups below 2.
  static HALFTILE_DEVICE T factor(float reciprocal) {
    return kernel::from_float<T>(kHalf ? reciprocal : reciprocal / 2);
  }

  /// Each has the upper row's in its low half.
  HALFTILE_DEVICE FusedExpansion(std::uint32_t scales, std::uint32_t factors) {
    // Only a group of zeros can reach 2. Without the top bit of its exponent it stays finite.
    const std::uint32_t quotients = kernel::multiply_pairs<T>(scales, factors) & 0xbfff'bfff;
    // 2^15 or 2^126, and 1/16 of that for the lower row, whose nibbles are raised.
    const std::uint32_t both = kernel::multiply_pairs<T>(quotients, kHalf ? 0x6800'7800 : 0x7c80'7e80);
    scales_[0] = (both & 0xffff) | both << 16;
    scales_[1] = both >> 16 | (both & 0xffff0000);
    offsets_[0] = kernel::multiply_pairs<T>(scales_[0], 0x8008'8008);
    offsets_[1] = kernel::multiply_pairs<T>(scales_[1], 0x8080'8080);
  }

  /// Register i of the fragment that a word of the packing holds.
  HALFTILE_DEVICE std::uint32_t operator()(std::uint32_t word, int i) const {
    return kernel::multiply_add_pairs<T, false>(nibbles(word, i), scales_[i % 2], offsets_[i % 2]);
  }

 private:
  std::uint32_t scales_[2];
  std::uint32_t offsets_[2];
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
