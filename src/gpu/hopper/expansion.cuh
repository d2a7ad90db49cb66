// From codes to 16-bit weights, two at a time: (code - zero point) * scale * kGain, rounded once. Each `expand` gives
// register i of an A fragment, which has a thread's two rows in turns, from int4's word or else from a pair of bytes.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/sm90_pairs.hpp>

#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper {

/// What a thread's upper and lower row have for one group, each in its half of a word.
struct GroupPairs {
  std::uint32_t scales;
  std::uint32_t biases;
};

HALFTILE_DEVICE constexpr std::uint32_t twice(std::uint32_t bits) { return bits * 0x10001; }

/// The nibbles of register i. Those of the lower row are left 16 times too large, which saves shifts.
HALFTILE_DEVICE std::uint32_t nibbles(std::uint32_t word, int i, std::uint32_t fill = 0) {
  return mask_and_fill(word >> 8 * (i / 2), twice(15 << 4 * (i % 2)), fill);
}

/// For any format, in two steps: an exact difference, then the product.
template <DType kCode, class T>
class TwoStepExpansion {
 protected:
  static constexpr bool kIsHalf = std::is_same_v<T, kernel::Half>;

 public:
  /// This uses the top of f16's range.
  static constexpr float kGain = !kIsHalf ? 1 : kCode == DType::int4 ? 1024 : kCode == DType::int8 ? 64 : 32;

  /// The scales are relative to the rows', and so below 4 unless all their values are zero. Then they only have to stay
  /// finite. The zero points are two bytes.
  static HALFTILE_DEVICE GroupPairs group_of(const float (&scales)[2], std::uint32_t zero_points) {
    return clamped(kernel::pack_pair<T>(scales[0] * kFactor, scales[1] * kFactor), zero_points);
  }

  /// The same, from a pair of scales.
  static HALFTILE_DEVICE GroupPairs group_of(std::uint32_t scales, std::uint32_t zero_points) {
    return clamped(kernel::multiply_pairs<T>(scales, kernel::pack_pair<T>(kFactor, kFactor)), zero_points);
  }

  static HALFTILE_DEVICE std::uint32_t expand(std::uint32_t codes, int i, GroupPairs group) {
    return kernel::multiply_pairs<T>(difference(codes, i, broadcast(group.biases, i % 2)),
                                     broadcast(group.scales, i % 2));
  }

 protected:
  // An integer is made unsigned first. In f16 it then goes into the fraction of a base, in which it counts in ones.
  // bf16 has too short a fraction, so there it is read as a subnormal, and lifted.
  static constexpr std::uint32_t kBases = !kIsHalf ? 0 : kCode == DType::int4 ? 0x5400'6400 : twice(0x6400);
  static constexpr std::uint32_t kLifts = kIsHalf ? twice(0x3c00) : kCode == DType::int4 ? 0x7d00'7f00 : twice(0x7f00);
  /// What a code of 1 comes out as.
  static constexpr float kStep = kIsHalf ? 1 : kCode == DType::fp8 ? 0x1p-120F : 0x1p-6F;

  /// The low (0) or high (1) two of four codes, in steps.
  static HALFTILE_DEVICE std::uint32_t fp8_pair(std::uint32_t codes, int half) {
    if constexpr (kIsHalf) return fp8_pair_to_f16(codes >> 16 * half);
    return permute_bytes(codes, 0, 0x9180 + 0x2222 * half) << 4 & twice(0x87f0);
  }

  /// code - zero point, in steps.
  static HALFTILE_DEVICE std::uint32_t difference(std::uint32_t codes, int i, std::uint32_t bias) {
    if constexpr (kCode == DType::fp8) {
      return fp8_pair(codes, 0);
    } else {
      const auto of_row = [&](std::uint32_t pair) { return twice(pair >> 16 * (i % 2) & 0xffff); };
      const std::uint32_t bits = kCode == DType::int4 ? nibbles(codes, i, of_row(kBases))
                                                      : kernel::spread_bytes(codes) ^ (twice(0x80) | kBases);
      return kernel::multiply_add_pairs<T>(bits, of_row(kLifts), bias);
    }
  }

 private:
  static constexpr float kFactor = kGain / kStep;

  static HALFTILE_DEVICE GroupPairs clamped(std::uint32_t scales, std::uint32_t zero_points) {
    return {clamp_pairs<T>(scales, kernel::pack_pair<T>(4 * kFactor, 4 * kFactor)), biases_of(zero_points)};
  }

  /// Minus what `difference` makes of the zero points' own codes.
  static HALFTILE_DEVICE std::uint32_t biases_of(std::uint32_t zero_points) {
    constexpr std::uint32_t kFill = kBases | twice(0x8000);
    const std::uint32_t bits = kCode == DType::int4
                                   ? mask_and_fill(((zero_points & 0x0f0f) ^ 0x0808) * 0x1001, 0x00f0'000f, kFill)
                                   : kernel::spread_bytes(zero_points) ^ (twice(0x80) | kFill);
    return kIsHalf ? bits : kernel::multiply_pairs<T>(bits, kLifts);
  }
};

/// For 8-bit codes with neither groups nor zero points: the first step alone.
template <DType kCode, class T>
class PlainExpansion : TwoStepExpansion<kCode, T> {
  using Base = TwoStepExpansion<kCode, T>;
  /// Products with fp8's step would underflow.
  static constexpr bool kLifts = kCode == DType::fp8 && !Base::kIsHalf;

 public:
  static constexpr float kGain = kLifts ? 1 : Base::kStep;
  static constexpr std::uint32_t kBaseByte = Base::kBases >> 24;

  static HALFTILE_DEVICE std::uint32_t expand(std::uint32_t codes, int i, GroupPairs /*group*/) {
    return lifted(Base::difference(codes, i, kBias));
  }

  /// From the low (0) or high (1) two of four codes. `base_byte` is `kBaseByte`.
  static HALFTILE_DEVICE std::uint32_t expand_half(std::uint32_t codes, int half, std::uint32_t base_byte) {
    if constexpr (kCode == DType::fp8) {
      return lifted(Base::fp8_pair(codes, half));
    } else {
      const std::uint32_t bits = permute_bytes(codes ^ 0x8080'8080, base_byte, 0x4140 + 0x0202 * half);
      return kernel::multiply_add_pairs<T>(bits, Base::kLifts, kBias);
    }
  }

 private:
  static constexpr std::uint32_t kBias = twice(Base::kIsHalf ? 0xe480 : 0xc000);  // -1152 and -2

  static HALFTILE_DEVICE std::uint32_t lifted(std::uint32_t pair) {
    return kLifts ? kernel::multiply_pairs<T>(pair, twice(0x7b80)) : pair;  // 2^120
  }
};

/// For int4 without zero points, in one step. A nibble, read as a subnormal, is multiplied by a large scale, and what
/// the nibble 8 would give is taken off. That bias is exact, as 8 is a power of two.
template <class T>
class FusedExpansion {
  static constexpr bool kIsHalf = std::is_same_v<T, kernel::Half>;

 public:
  static constexpr float kGain = kIsHalf ? 0x1p-9F : 0x1p-8F;

  /// From the scales relative to the rows'. In f16, one below 1/32 would give subnormal weights.
  static HALFTILE_DEVICE GroupPairs group_of(std::uint32_t scales) {
    constexpr std::uint32_t kFactors = kIsHalf ? 0x6800'7800 : 0x7c00'7e00;  // 2^15 or 2^125, and 1/16 of that
    constexpr std::uint32_t kLargest = twice(kIsHalf ? 0x7bff : 0x7f7f);
    const std::uint32_t pair = clamp_pairs<T>(kernel::multiply_pairs<T>(scales, kFactors), kLargest);
    return {pair, kernel::multiply_pairs<T>(pair, 0x8080'8008)};
  }

  static HALFTILE_DEVICE std::uint32_t expand(std::uint32_t word, int i, GroupPairs group) {
    return kernel::multiply_add_pairs<T>(nibbles(word, i), broadcast(group.scales, i % 2),
                                         broadcast(group.biases, i % 2));
  }
};

}  // namespace halftile::gpu::hopper
