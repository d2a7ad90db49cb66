// Reads packed 2:4 cells, a vector of rows at a time.
#pragma once

#include "cpu/matmul/vector.hpp"
#include "cpu/pack/packing.hpp"

namespace halftile::detail::cpu {

/// The first cell of the panel that holds a row of a block of A.
template <class T>
HALFTILE_INLINE const Cell<T>* panel_of(const ConstMatrixView& a, int row) {
  return reinterpret_cast<const Cell<T>*>(static_cast<const std::byte*>(a.data) + row / kPanelRows * a.row_stride);
}

/// A group's first (0) or second (1) kept values as f32, for the rows from `row` on; or both, if `Arch` multiplies
/// pairs.
template <class Arch, class T>
HALFTILE_INLINE typename Arch::Floats kept_values(const Cell<T>& cell, int group, int row, int kept) {
  if constexpr (Arch::kValuesPerWord == 2) {
    return load<typename Arch::Floats>(&cell.values[group][2 * row]);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto pairs = load<typename Arch::Words>(&cell.values[group][2 * row]);
    return bit_cast<typename Arch::Floats>(kept == 0 ? pairs << 16 : pairs & 0xffff0000);
  } else {
    return load_floats<Arch>(&cell.values[group][row + kept * kPanelRows]);
  }
}

/// Kernels that look up rows of B take this much of K at a time, to keep their table in the level 1 cache.
inline constexpr int kTableRows = 64;
inline constexpr int kTableGroups = kTableRows / 4;

/// One group of each row of a panel, for kernels that read it many times or a row at a time.
struct Decoded {
  float values[2][kPanelRows];
  /// Where to find the two values of B that these multiply. The first's offset is in the low half.
  std::uint32_t offsets[kPanelRows];
};

/// Decodes a vector of rows from `row` on. An offset is `kPositionStep` times the kept column within its
/// group, plus `kGroupStep` times the group.
template <class Arch, std::uint32_t kPositionStep, std::uint32_t kGroupStep, class T>
void decode(const Cell<T>* cell, int row, int groups, Decoded* to) {
  using Words = typename Arch::Words;
  constexpr std::uint32_t kBothHalves = 1 | 1 << kSecondKeptShift;
  static_assert(3 * kPositionStep + (kTableGroups - 1) * kGroupStep < 1 << kSecondKeptShift);
  Words group_offsets{};
  for (; groups > 0; groups -= kCellGroups, ++cell) {
    auto metadata = load<Words>(&cell->metadata[row]);
    HALFTILE_UNROLL_FULLY
    for (int group = 0; group < kCellGroups; ++group, ++to) {
      store(&to->values[0][row], kept_values<Arch>(*cell, group, row, 0));
      store(&to->values[1][row], kept_values<Arch>(*cell, group, row, 1));
      store(&to->offsets[row], group_offsets + (metadata & 3 * kBothHalves) * kPositionStep);
      metadata >>= 2;
      group_offsets += kGroupStep * kBothHalves;
    }
  }
}

HALFTILE_INLINE const std::byte* table_row(const float* table, std::uint64_t offset) {
  const auto* row = reinterpret_cast<const std::byte*>(table) + offset;
  asm("" : "+r"(row));  // Intel splits an FMA with an indexed address into two micro-ops.
  return row;
}

}  // namespace halftile::detail::cpu
