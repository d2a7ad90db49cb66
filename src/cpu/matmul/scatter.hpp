// Turns the kept values of a 2:4 cell back into dense words, for instructions that have no sparse form.
#pragma once

#include "cpu/matmul/vector.hpp"
#include "cpu/pack/packing.hpp"

namespace halftile::detail::cpu {

/// For a vector of rows and values of `kBytes`. A group's kept columns p < q make the number 2p + q, which is below 8
/// and differs for each pattern. It looks up the byte shuffle that moves the two values to their columns.
template <class Arch, int kBytes>
class Scatter {
  using Words = typename Arch::Words;
  static constexpr std::uint32_t kPruned = 0x80;  // Makes the shuffle give zero

 public:
  HALFTILE_INLINE explicit Scatter(Words metadata) {
    // A nibble for each group: the even ones in the low half, and the odd ones in the high half.
    const Words p = (metadata & 0x3333) | (metadata << 14 & 0x33330000);
    const Words q = (metadata >> kSecondKeptShift & 0x3333) | (metadata >> 2 & 0x33330000);
    patterns_ = p + p + q;
  }

  /// Word `index` of a dense group, from the words that hold its kept values. Each pruned byte is `kZero`.
  template <std::uint8_t kZero = 0>
  [[nodiscard]] HALFTILE_INLINE Words word(Words kept, int group, int index = 0) const {
    static_assert(kZero == 0 || kZero == kPruned);
    const Words in_word = Arch::look_up(shuffles(index), patterns_ >> (group % 2 * 16 + group / 2 * 4));
    const Words shuffle = in_word + starts(kBytes == 1 ? group % 2 * 2 : 0);
    return Arch::shuffle_bytes(kept, shuffle) | (shuffle & kZero * 0x01010101U);
  }

 private:
  /// For the kept columns:  none, 0 and 1, 0 and 2, 0 and 3, 1 and 2, 1 and 3, none, 2 and 3. They are written out
  /// because g++ 12 read a table that a constexpr constructor had filled as all zeros.
  HALFTILE_INLINE static Words shuffles(int index) {
    if (kBytes == 1) return Words{0, 0x80800100, 0x80018000, 0x01808000, 0x80010080, 0x01800080, 0, 0x01008080};
    if (index == 0) return Words{0, 0x03020100, 0x80800100, 0x80800100, 0x01008080, 0x01008080, 0, 0x80808080};
    return Words{0, 0x80808080, 0x80800302, 0x03028080, 0x80800302, 0x03028080, 0, 0x03020100};
  }

  /// Where a byte of each word lies, within the 16 bytes that a shuffle reaches.
  HALFTILE_INLINE static Words starts(int byte) {
    return lanes_of<Arch>([byte](int lane) { return (lane % 4 * 4 + byte) * 0x01010101; });
  }

  Words patterns_;
};

}  // namespace halftile::detail::cpu
