// From a weight's codes to the f16 or bf16 that a matrix instruction takes, two at a time.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/dtype.hpp>
#include <halftile/kernel/arch/pairs.hpp>

namespace halftile::gpu::inline HALFTILE_TARGET {

/// (code - zero point) * quotient * kGain, for one group of one row. The quotient is the group's scale over the row's.
/// The difference is exact, so there are two roundings to T: the quotient's and the product's.
template <DType kCode, class T>
class Expansion {
  static constexpr bool kHalf = std::is_same_v<T, kernel::Half>;
  /// Only scales from 2^126 give more than 1, and only groups of zeros more than this.
  static constexpr float kMaxQuotient = 4;

  // An integer is made unsigned and put in the mantissa of kBase, whose last bit is worth 1. int8 is too long for the
  // mantissa of bf16. But as they stand, its bits count steps of 2^-133, which are then lifted to 2^-6.
  static constexpr bool kLifted = kCode == DType::int8 && !kHalf;
  static constexpr float kBase = kLifted ? 0 : kHalf ? 1024 : 128;
  static constexpr std::uint32_t kBaseBits = kLifted ? 0 : kHalf ? 0x64006400 : 0x43004300;
  static constexpr std::uint32_t kLiftBits = kLifted ? 0x7f007f00 : kHalf ? 0x3c003c00 : 0x3f803f80;  // 2^127 or 1
  static constexpr float kStep = kLifted ? 0x1p-6F : 1;

 public:
  /// The largest power of two that cannot overflow f16. Integers then stay normal down to quotients of 2^-20 or less.
  static constexpr float kGain = !kHalf ? 1 : kCode == DType::int4 ? 1024 : kCode == DType::int8 ? 64 : 32;

  HALFTILE_DEVICE Expansion(float quotient, int zero_point) {
    const float scale = __builtin_fmaxf(__builtin_fminf(quotient, kMaxQuotient), -kMaxQuotient) * (kGain / kStep);
    const float offset = (static_cast<float>(zero_point) + (kBase + (kCode == DType::int4 ? 8 : 128))) * -kStep;
    scales_ = kernel::pack_pair<T>(scale, scale);
    offsets_ = kernel::pack_pair<T>(offset, offset);
  }

  /// `codes` has one, as the packing stores it, at the bottom of each half.
  HALFTILE_DEVICE std::uint32_t operator()(std::uint32_t codes) const {
    if constexpr (kCode == DType::fp8) {
      return kernel::multiply_pairs<T>(kernel::expand_fp8<T>(codes), scales_);
    } else {
      const std::uint32_t bits = codes ^ kBaseBits ^ (kCode == DType::int8 ? 0x00800080 : 0);
      return kernel::multiply_pairs<T>(kernel::multiply_add_pairs<T>(bits, kLiftBits, offsets_), scales_);
    }
  }

 private:
  std::uint32_t scales_;
  std::uint32_t offsets_;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
