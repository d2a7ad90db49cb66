// Expands the codes of a quantised weight in registers, a vector of rows at a time. What comes out is the code less its
// zero point, exactly. Scales are applied to sums; see quantized_tile.hpp.
#pragma once

#include "cpu/matmul/vector.hpp"
#include "cpu/pack/quantized_packing.hpp"

namespace halftile::detail::cpu {

/// The fp8 code in the lowest byte of each word. Reads NaN as 480.
template <class Arch>
HALFTILE_INLINE typename Arch::Floats from_fp8(typename Arch::Words bits) {
  using Floats = typename Arch::Floats;
  const auto normal = bit_cast<Floats>(((bits & 0x7f) << 20) + ((127 - 7) << 23));
  const Floats subnormal = normal + normal - 0x1p-6F;  // The smaller just where the exponent is 0
  return bit_cast<Floats>(bit_cast<typename Arch::Words>(subnormal < normal ? subnormal : normal) | bits >> 7 << 31);
}

/// Reads the lines of one group.
///
/// An integer becomes a float where it lies in the low half of a word: under the exponent that gives its lowest bit the
/// weight 1, it reads as a power of two plus the code. The zero point is prepared likewise, and one subtraction leaves
/// their difference. With ones in the high half, a single AND both isolates the code and sets that exponent.
template <class Arch, CodeCell kCell>
class CodeReader {
  using Floats = typename Arch::Floats;
  using Words = typename Arch::Words;
  static constexpr int kPlaces = 16 / kCell.bits();  // In half a word

 public:
  CodeReader() = default;

  /// The zero points are as they are stored.
  HALFTILE_INLINE explicit CodeReader(Words zero_points) : to_table_((16 - zero_points) * 0x01010101) {
    HALFTILE_UNROLL_FULLY
    for (int place = 0; place < kPlaces; ++place) {
      const int shift = place * kCell.bits();
      zero_points_[place] = bit_cast<Floats>(zero_points << shift | exponent(shift));
    }
  }

  /// Code i of a line, for the rows from `row` on.
  HALFTILE_INLINE Floats value(const std::byte* line, int row, int i) const {
    if constexpr (kCell.dtype == DType::fp8) return Arch::load_fp8(line + CodeCell::fp8_offset(row, i - i % 2), i % 2);
    const int shift = kCell.shift(i) % 16;
    const Words half = load<Words>(line + 4 * row) >> (kCell.shift(i) - shift) | 0xffff0000;
    const std::uint32_t mask = exponent(shift) | ((1 << kCell.bits()) - 1) << shift;
    return bit_cast<Floats>(opaque(half) & mask) - zero_points_[shift / kCell.bits()];
  }

  /// As `value`, or codes 2i and 2i + 1 if `Arch` multiplies pairs.
  HALFTILE_INLINE Floats word(const std::byte* line, int row, int i) const {
    if constexpr (Arch::kValuesPerWord == 1) {
      return value(line, row, i);
    } else if constexpr (kCell.dtype == DType::int4) {
      const Words bytes = (load<Words>(line + 4 * row) >> (i % 2 * 4) & 0x0f0f0f0f) + to_table_;
      return Arch::look_up_pairs(bytes >> (i / 2 * 8));
    } else if constexpr (kCell.dtype == DType::fp8) {
      return Arch::load_fp8_pairs(line + CodeCell::fp8_offset(row, 2 * i));
    } else {
      return Arch::as_pairs(value(line, row, 2 * i), value(line, row, 2 * i + 1));
    }
  }

 private:
  HALFTILE_INLINE static constexpr std::uint32_t exponent(int shift) { return (127U + 23 - shift) << 23; }

  /// Keeps the compiler from turning one OR for each half into one for each code.
  HALFTILE_INLINE static Words opaque(Words words) {
#ifdef __x86_64__
    asm("" : "+v"(words));
#endif
    return words;
  }

  Floats zero_points_[kPlaces];
  Words to_table_;  ///< In each byte, what makes an index for `Arch::look_up_pairs` of an int4 code.
};

}  // namespace halftile::detail::cpu
