// From codes to 16-bit weights, two at a time: (code - zero point) exactly, and then times the scale, rounded once.
// The portable kernel's expansion gives the same weights. This one saves instructions that only Hopper can.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/sm90_pairs.hpp>

#include "gpu/hopper/device.cuh"

namespace halftile::gpu::hopper {

template <DType kCode, class T>
class Expansion {
  static constexpr bool kIsHalf = std::is_same_v<T, kernel::Half>;

 public:
  /// The weights come out this much too large, which uses the top of f16's range. Sums are divided by it.
  static constexpr float kGain = !kIsHalf ? 1 : kCode == DType::int4 ? 1024 : kCode == DType::int8 ? 64 : 32;

  /// What a thread's upper and lower row have for one group.
  struct Group {
    std::uint32_t scales;
    std::uint32_t biases[2];
  };

  /// The scales are relative to the rows', and so below 4 unless all their values are zero. Then they only have to stay
  /// finite.
  static HALFTILE_DEVICE Group group_of(const float (&scales)[2], char2 zero_points) {
    constexpr float kFactor = kIsHalf ? kGain : kCode == DType::int4 ? 1 : kCode == DType::int8 ? 64 : 0x1p120F;
    const std::uint32_t pair = kernel::pack_pair<T>(scales[0] * kFactor, scales[1] * kFactor);
    return {clamp_pairs<T>(pair, kernel::pack_pair<T>(4 * kFactor, 4 * kFactor)),
            {bias_of(zero_points.x, 0), bias_of(zero_points.y, 1)}};
  }

  /// Register i of an A fragment, which has the two rows in turns. `codes` is int4's word, or else a pair of bytes.
  static HALFTILE_DEVICE std::uint32_t expand(std::uint32_t codes, int i, const Group& group) {
    return kernel::multiply_pairs<T>(difference(codes, i, group.biases[i % 2]), broadcast(group.scales, i % 2));
  }

 private:
  static constexpr int kSign = 0x8000;

  static HALFTILE_DEVICE std::uint32_t add(std::uint32_t a, std::uint32_t b) {
    return kernel::multiply_add_pairs<T>(a, twice(kIsHalf ? 0x3c00 : 0x3f80), b);
  }

  /// Minus what `difference` makes of the zero point's code, in a thread's upper (0) or lower (1) row.
  static HALFTILE_DEVICE std::uint32_t bias_of(int zero_point, int half) {
    if constexpr (kCode == DType::int4) return twice(kSign + magic(half) + (zero_point + 8 << nibble_shift(half)));
    if constexpr (kIsHalf) return twice(kSign + 0x6480 + zero_point);
    return kernel::multiply_pairs<T>(twice(0x80 + zero_point), twice(0xff00));
  }

  static HALFTILE_DEVICE constexpr std::uint32_t twice(std::uint32_t bits) { return bits * 0x10001; }

  /// A nibble in the fraction of this number counts in ones. f16 has room to take the lower row's where it lies.
  static HALFTILE_DEVICE constexpr int magic(int half) { return !kIsHalf ? 0x4300 : half == 0 ? 0x6400 : 0x5400; }
  static HALFTILE_DEVICE constexpr int nibble_shift(int half) { return kIsHalf ? 4 * half : 0; }

  /// code - zero point. In bf16, int8 gives 1/64 of that and fp8 2^-120, which the scale makes up for.
  static HALFTILE_DEVICE std::uint32_t difference(std::uint32_t codes, int i, std::uint32_t bias) {
    if constexpr (kCode == DType::int4) {
      const int shift = nibble_shift(i % 2);
      return add(mask_and_fill(codes >> (4 * i - shift), twice(15 << shift), twice(magic(i % 2))), bias);
    } else if constexpr (kCode == DType::int8) {
      // As the low byte of a bf16, code + 128 counts in steps of 2^-133.
      const std::uint32_t bytes = kernel::spread_bytes(codes);
      return kIsHalf ? add(bytes ^ twice(0x6480), bias)
                     : kernel::multiply_add_pairs<T>(bytes ^ twice(0x80), twice(0x7f00), bias);
    } else {
      return kIsHalf ? fp8_pair_to_f16(codes) : permute_bytes(codes, 0, 0x9180) << 4 & twice(0x87f0);
    }
  }
};

}  // namespace halftile::gpu::hopper
