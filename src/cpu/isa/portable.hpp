// Vectors of four floats in the compiler's own notation, for any CPU. This is also the model of an `Arch`.
#pragma once

#include "cpu/matmul/vector.hpp"
#include "cpu/pack/packing.hpp"

namespace halftile::detail::cpu {

/// `Arch` is the type that derives from this one, which keeps these functions local to its file.
template <class Arch>
struct PortableBase {
  using Floats = float __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));
  using Halves = std::uint16_t __attribute__((vector_size(8)));
  static constexpr int kLanes = 4;
  static constexpr int kValuesPerWord = 1;  ///< That `multiply_add` takes from each lane

  static constexpr int kBlockWords = 64 * 1024;  ///< Of B: half the level 2 cache
  static constexpr int kOuterBlockWords = kBlockWords;
  static constexpr int kOuterRows = 4;
  static constexpr int kOuterVectors = 2;  ///< In a row of the tile
  static constexpr int kMaxDotCols = 4;
  static constexpr int kMaxDeepDotCols = 4;
  static constexpr int kMaxAxpyCols = 4;
  static constexpr int kDotRows = 2;
  static constexpr int kLookupVectors = 8;  ///< In a row of the table
  /// Rows in a tile that is this many vectors wide
  static constexpr int lookup_rows(int vectors) { return vectors > 4 ? 1 : vectors > 2 ? 2 : 4; }
  static constexpr int kMaxPermuteCols = 2;
  static constexpr int kPermuteTileCols = 2;
  /// Vectors of rows in a tile that has this many columns
  static constexpr int permute_vectors(int /*cols*/) { return 4; }

  static Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
  static Floats broadcast(const float* word) { return Floats{*word, *word, *word, *word}; }
  static float add_lanes(Floats x) { return (x[0] + x[2]) + (x[1] + x[3]); }

  /// For each lane, the value of a group of four that meets its first (0) or second (1) kept value. The group's
  /// metadata has been shifted to the bottom of each half of the word, with later groups' above them.
  template <int kCols>
  static Floats pick(const float* group, Words metadata, int kept) {
    metadata = metadata >> (kept * kSecondKeptShift) & 3;
    return Floats{group[metadata[0]], group[metadata[1]], group[metadata[2]], group[metadata[3]]};
  }

  static Words load_u16(const void* from) { return __builtin_convertvector(load<Halves>(from), Words); }
  static void store_u16(void* to, Words words) { store(to, __builtin_convertvector(words, Halves)); }

  static Floats load_f16(const Half* from) {
    const Words bits = load_u16(from);
    const auto magnitude = bit_cast<Ints<Arch>>(bits & 0x7fff);
    const Ints<Arch> normal = (magnitude << 13) + ((127 - 15) << 23);
    const auto subnormal = bit_cast<Ints<Arch>>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
    const Ints<Arch> widened = (magnitude < 0x400 ? subnormal : normal) | ((magnitude >= 0x7c00) & 0x7f800000);
    return bit_cast<Floats>(bit_cast<Words>(widened) | (bits & 0x8000) << 16);
  }

  static void store_f16(Half* to, Floats values) {
    for (int i = 0; i < kLanes; ++i) store(to + i, kernel::from_float<Half>(values[i]));
  }

  static void transpose(Floats (&square)[kLanes]) {
    const Floats old[kLanes] = {square[0], square[1], square[2], square[3]};
    HALFTILE_UNROLL_FULLY
    for (int i = 0; i < kLanes; ++i) square[i] = Floats{old[0][i], old[1][i], old[2][i], old[3][i]};
  }
};

}  // namespace halftile::detail::cpu
